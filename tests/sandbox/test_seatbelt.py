"""The text of the Seatbelt profile, read by the rules that others have measured on macOS."""

import re
from pathlib import Path

from recoil.sandbox.network.hosts import HostList
from recoil.sandbox.policy import Policy
from recoil.sandbox.seatbelt import build_profile

PATH_RULE = re.compile(r'^\((allow|deny) ([^()]+) \(subpath "(.*)"\)\)$', re.MULTILINE)


def profile_of(policy):
    return build_profile(policy, HostList.parse(policy.network))


def allows(profile, operation, path):
    """The last rule that names the operation decides, and without one the last wildcard."""
    rules = [rule for rule in PATH_RULE.findall(profile) if Path(path).is_relative_to(rule[2])]
    for name in (operation, operation.rpartition("-")[0] + "*"):
        if verdicts := [verdict for verdict, names, _ in rules if name in names.split()]:
            return verdicts[-1] == "allow"
    return False


def test_a_folder_inside_a_hidden_one_is_open_again(place):
    access = place.access(allow_read=[place.home], allow_socket=[place.home])
    profile = profile_of(access.policy())
    cache = access.variables()["XDG_CACHE_HOME"]
    for operation in ("file-read-data", "file-write-data", "network-outbound"):
        assert allows(profile, operation, cache)
        assert not allows(profile, operation, place.paths.data / "runtimes/a")
    assert not allows(profile, "file-write-data", place.home / "file")


def test_gits_controls_are_closed_once_they_exist(place):
    policy, settings = Policy(write=(place.project,)), place.project / ".git/config"
    assert allows(profile_of(policy), "file-write-create", settings)
    settings.parent.mkdir()
    assert not allows(profile_of(policy), "file-write-create", settings)


def test_what_deny_default_leaves_open_is_closed_by_name():
    profile = profile_of(Policy(network="on", gpu=True))
    assert profile.count("(") == profile.count(")")
    assert profile.index("(deny process-info*)") < profile.index("(target same-sandbox)")
    assert "(deny system-fcntl (fcntl-command 80 110))" in profile
    assert profile.count("sysctl-read") == profile.count("(allow sysctl-read (sysctl-name")
    prefixes = re.findall(r'sysctl-name(?:-prefix)? "(.*?)"', profile)
    assert not "kern.procargs2".startswith(tuple(prefixes))


def test_paths_are_quoted_and_only_listed_ports_are_open(place):
    folder = place.home / 'a") (allow default'
    folder.mkdir()
    profile = profile_of(Policy(write=(folder,), network="localhost:5432"))
    quoted = str(folder).replace('"', '\\"')
    assert f'(subpath "{quoted}")' in profile
    assert re.findall(r"\((?:remote|local) .*?\)", profile) == ['(remote tcp "localhost:5432")']
