"""`join`: log files to readable examples."""

from argparse import Namespace

from clickloop.config_file import load_config
from infra.logs import log_join, read_logs, reject_file
from infra.output import print_json_lines
from stream.files.file_join import FileJoin


def join(arguments: Namespace) -> None:
    config = load_config()
    with reject_file(config) as rejects:
        logs, joiner = read_logs(config, arguments, rejects), FileJoin(config, rejects)
        print_json_lines(auction.page.readable() for auction in joiner.run(logs))
        log_join(logs, joiner)
