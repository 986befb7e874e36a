"""What columns are called in ad logs."""

import functools
import re
import unicodedata

_ID = ("id", "ids", "key", "uuid", "guid", "hash", "nr", "no", "identifier", "ref", "token", "code")
_FILLER = {"is", "has", "was", "did", "got", "flag", "ind", "list", "hashed", "usd", "eur", "of"}

# The likeliest first. A name that ends in + counts only as an id, as in "device_id".
_ROLES = {
    "request_id": "request+ req+ rid pageview+ pv+ auction+ search+ impression+ imp+ impr+ bid+ "
    "display+ serp+ view+ trace+ slate+ ranking+ request req query+ page+ anfrage+ transaction+ "
    "event+ log+ srch+ tracking+ txn+",
    "user_id": "user uid usr visitor cookie customer member viewer reader person nutzer benutzer "
    "kunde usuario utilisateur cliente device+ ifa idfa gaid aaid maid anonymous+ anon+ distinct+ "
    "userpseudo+ client+ profile+ subscriber+ browser+ account+ shopper player+ guest+ who "
    "username buyeruid gebruiker utente пользователь 用户",
    "ad_id": "ad aid creative cr+ banner advert advertisement anzeige anuncio annonce item article "
    "news+ product sku offer listing content+ video+ doc+ document+ promo+ promotion+ prop+ asset+ "
    "adname creativename bannername itemname productname объявление 广告 adgroup lineitem campaign",
    "shown": "ad shown adshown shownad inview articleinview impression slate displayed served item "
    "creative result slot placement recommendation recommended banner product article",
    "candidates": "candidate loser losingad lost losing unshown",
    "clicked": "clicked click clk label target y klick geklickt clic clique clickthrough tap "
    "tapped clickcount numclick nclick clickbool clicklabel adclicked adclick clickedonad "
    "userclicked response outcome reward action клик 点击 是否点击",
    "slot": "slot position pos adposition adpos adslot slotindex slotposition rank adrank",
    "bid": "bid bidprice bidamount bidcpc cpcbid maxcpc maxbid biddingprice bidvalue gebot",
    "price": "pricepaid paidprice payingprice payprice clearingprice winprice winningprice "
    "chargedprice cpc costperclick price cost",
    "floor": "floor bidfloor floorprice slotfloor reserveprice",
    "pctr": "pctr predictedctr predctr pclick ctrpred ctrprediction clickprob clickprobability "
    "estimatedctr ectr modelscore prediction score",
    "shadow_pctr": "shadowpctr shadowscore",
    "campaign": "campaign kampagne campana campagne",
    "budget": "budget dailybudget campaignbudget",
    "propensity": "propensity propensityscore pscore loggingprobability actionprob",
}
_ROLE_NAMES = {role: names.split() for role, names in _ROLES.items()}


def _any_word(text: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(text.split())})s?\b")


TIME = _any_word(
    r"\w*time \w*stamp ts tstamp date\w* dt at when hour day epoch zeit\w* uhrzeit datum fecha "
    "hora heure horodatage время дата 时间 t created logged"
)
NEVER_THE_TIME = _any_word(r"sign\w* regist\w* birth\w* dob expir\w* publish\w* last first prev\w*")
OTHER_TIME = _any_word(
    r"updated? modified start\w* end since ingest\w* "
    r"load\w* export\w* process\w* insert\w* user ad account campaign"
)
SHOWN = _any_word(r"event impression imp request shown served display\w* view\w* log")
CLICK = _any_word(r"click\w* clk \w+click(?:ed)? klick\w* geklickt clic tap(?:ped)?")
AFTERWARDS = _any_word(
    r"nonclk conversion\w* convert\w* conv purchas\w* bought book(?:ed|ing) installed revenue "
    r"^(?:is\s)?(?:buy|cart|like|share|follow|forward|comment|fav|long\sview)$ "
    r"dwell\w* scroll\w* next attribut(?:ed|ion) bounced? label cost spend paid paying cpo "
    r"(?:read|watch|play|stay)\s?time time\son order\s(?:value|id|amount) to\scart"
)
BEFOREHAND = _any_word(
    r"past prev\w* prior hist\w* last recent\w* avg average mean rate ratio pred\w* expected "
    r"since lifetime \d+\s?[dhw] days? yesterday user"
)
ROW_ID = re.compile(
    r"(row|line|record|seq\w*|index|idx|unnamed)( (id|num\w*|no|nr|0|index))?|n|nr|"
)
NUMBER = _any_word(
    r"price count cnt num amount total score rate ratio duration length distance income quantity "
    r"seconds minutes days ms floor budget bid clicks impressions views visits weight ^i\s\d+ int "
    "dense preis betrag precio prix"
)
CATEGORY = _any_word(
    r"id code zip\w* postcode type category cat region city country version level group ^c\s\d+"
)
TEXT = _any_word(r"query title headline description text keyword search phrase copy term")
SET = _any_word("tags interests categories segments keywords genres topics labels ids history")
OF_THE_AD = _any_word("ad creative item article product banner campaign advertiser brand offer")
NOT_THE_AD = _any_word(
    "site app device publisher domain user ip country city region browser os age gender"
)
AGENT = _any_word(r"agent useragent ua url")
SESSION = _any_word(r"session\w* sid visit")


@functools.cache
def words(name: str) -> str:
    """As in "ad id", for "adID", "Ad-Id" and "ad.id"."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)|(?<=[^ -~])(?=ID)", " ", plain)
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def is_id(name: str) -> bool:
    return any(part in _ID for part in words(name).split()[-1:])


def rank(name: str, role: str) -> int | None:
    """Lower for a likelier name. From 100 up, only its last word fits, as in "target_ad_id"."""
    steps = name.split(".")
    ranks = [_rank(words(" ".join(steps[-n:])), _ROLE_NAMES[role]) for n in (1, 2)]
    return min((found for found in ranks if found is not None), default=None)


def _rank(text: str, known: list[str]) -> int | None:
    parts = [part for part in text.split() if part not in _FILLER]
    stem = [part for part in parts if part not in _ID]
    whole, an_id = "".join(stem), len(stem) < len(parts)
    readings = [(whole, an_id, 0), (re.sub("ids?$", "", whole), True, 0)]
    readings = readings[: 1 + (readings[1][0] != whole)]
    readings.append(("".join(part.removesuffix("s") for part in stem), an_id, 0))
    if an_id and len(stem) > 1:
        readings.append((stem[-1], True, 100))
    for word, with_id, penalty in readings:
        for name in (word, f"{word}+")[: 1 + with_id]:
            if name in known:
                return 2 * known.index(name) + (not with_id) + penalty
    return None
