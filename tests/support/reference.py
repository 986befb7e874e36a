"""The join's rules, written for plainness: slow, in memory, and with all the events at hand."""


def reference_join(pages, clicks, window, history=5, history_age=3 * 86_400_000):
    """Readable pages, in order of time, request and user."""
    kept, by_request = [], {}
    for page in sorted(pages, key=lambda page: page["time"]):
        twins = by_request.setdefault(_request(page), [])
        if not twins or page["time"] > twins[-1]["time"] + window:
            twins.append(page)
            kept.append(page)

    steps = [(page["time"], 0, str(page["request_id"]), 0, page) for page in kept]
    for click in clicks:
        twins = by_request.get(_request(click), [])
        page = next((p for p in twins if abs(p["time"] - click["time"]) <= window), None)
        if page and str(click["ad_id"]) in (ad_ids := _ad_ids(page)):
            time = max(click["time"], page["time"])
            steps.append(
                (time, 1, str(page["request_id"]), ad_ids.index(str(click["ad_id"])), page)
            )

    results, clicked, unclicked = {}, {}, {}
    for time, is_click, _, place, page in sorted(steps, key=lambda step: step[:4]):
        user, request = _request(page)
        owner = user or id(page)  # an anonymous page shares its lists with no other
        if not is_click:
            results[id(page)] = {
                "request_id": request,
                "user_id": user or None,
                "time": time,
                "ads": [{"ad_id": ad_id, "clicked": 0} for ad_id in _ad_ids(page)],
                "clicked": _visible(clicked.get(owner, []), time, history_age),
                "unclicked": _visible(unclicked.get(owner, []), time, history_age),
            }
            shown = [(time, ad_id, (id(page), n)) for n, ad_id in enumerate(_ad_ids(page))]
            unclicked[owner] = (shown + unclicked.get(owner, []))[:history]
        elif not (ad := results[id(page)]["ads"][place])["clicked"]:
            ad["clicked"] = 1
            unclicked[owner] = [e for e in unclicked[owner] if e[2] != (id(page), place)]
            clicked[owner] = [(time, ad["ad_id"], None), *clicked.get(owner, [])][:history]
    return in_order(results.values())


def in_order(readable):
    return sorted(readable, key=lambda p: (p["time"], p["request_id"], p["user_id"] or ""))


def _request(event):
    user = event.get("user_id")
    return "" if user is None else str(user), str(event["request_id"])


def _ad_ids(page):
    return [str(ad["ad_id"]) for ad in page.get("ads", [])]


def _visible(entries, time, age):
    return [ad_id for at, ad_id, _ in entries if time - age <= at < time]
