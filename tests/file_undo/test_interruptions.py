"""A kill at any moment, and a second server on the same project, lose nothing."""

import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.raw import raw_server
from support.trees import exact_tree, plant

CHURN = """
import os, random
chance = random.Random({seed})
for _ in range({count}):
    a, b = (f'{folder}/{{chance.randrange(30)}}' for _ in 'ab')
    try:
        match chance.randrange(4):
            case 0: os.remove(a)
            case 1: os.rename(a, b)
            case 2: open(a, 'ab').write(b'more')
            case 3: open(a, 'wb').write(chance.randbytes(chance.choice([9, 90_000, 1_200_000])))
    except OSError:
        pass
"""


def plant_folder(project, folder):
    sizes = [5, 70_000, 1_100_000]
    plant(project, {f"{folder}/{n}": os.urandom(sizes[n % 3]) for n in range(30)})


def revert_everything(project):
    words = ["revert", "--since", "1h", "--yes", "--project", project]
    ran = subprocess.run([sys.executable, "-m", "recoil", *words], capture_output=True, text=True)
    return ran.stdout + ran.stderr


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("ROUNDS", 3))))
def test_a_server_that_is_killed_at_any_moment_loses_nothing(project, seed):
    chance = random.Random(seed)
    plant_folder(project, "data")
    before = exact_tree(project)
    with raw_server(project) as server:
        server.python(CHURN.format(seed=seed, count=10, folder="data"))
        # The kill meets a cell, its indexing, or an undo.
        for number in range(20):
            code = CHURN.format(seed=100 * seed + number, count=15, folder="data")
            server.send("tools/call", name="python", arguments={"code": code})
            if number % 2:
                server.send(
                    "tools/call", name="session", arguments={"action": "undo", "files": True}
                )
        time.sleep(chance.random() * 0.6)
        server.kill()
    said = revert_everything(project)
    assert exact_tree(project) == before, said


@pytest.mark.slow
def test_two_servers_that_share_a_history_lose_nothing(project):
    def work(folder):
        with raw_server(project) as server:
            for seed in range(12):
                server.python(CHURN.format(seed=seed, count=15, folder=folder))
                if seed % 3 == 2:
                    assert "Left" not in server.call("session", action="undo", files=True)

    for folder in "ab":
        plant_folder(project, folder)
    before = exact_tree(project)
    with ThreadPoolExecutor() as pool:
        list(pool.map(work, "ab"))
    said = revert_everything(project)
    assert exact_tree(project) == before, said
