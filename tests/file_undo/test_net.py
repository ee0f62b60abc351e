"""The net effect of random entries, against the tree that those entries were made in."""

import itertools
import random
import stat

import pytest

from recoil.file_undo.net import net_nodes
from recoil.file_undo.steps import Entry
from recoil.file_undo.versions import Version, is_folder


class Tree:
    """Versions by path. Each change that a real disk would allow adds its entries."""

    def __init__(self, chance):
        self.chance, self.versions, self.entries = chance, {}, []
        self.numbers = itertools.count(1)

    def inside(self, folder):
        return [path for path in self.versions if path.startswith(f"{folder}/")]

    def put(self, path, version):
        self.entries.append(Entry(next(self.numbers), path, self.versions.pop(path, None), version))
        if version:
            self.versions[path] = version

    def change(self):
        folders = ["", *(path for path, each in self.versions.items() if is_folder(each))]
        path = f"{self.chance.choice(folders)}/{self.chance.choice('ab')}"
        source, kind = self.chance.choice(folders), self.chance.random()
        if kind < 0.2:
            for inner in sorted(self.inside(path), reverse=True):
                self.put(inner, None)
            self.put(path, None)
        elif kind < 0.5 and path not in self.versions:
            mode = self.chance.choice([stat.S_IFDIR, stat.S_IFDIR, stat.S_IFREG])
            self.put(path, Version(mode, inode=next(self.numbers)))
        elif source and path not in self.versions and not path.startswith(f"{source}/"):
            version = self.versions[source]
            self.entries.append(Entry(next(self.numbers), source, version, version, moved_to=path))
            for old in (source, *self.inside(source)):
                self.versions[path + old[len(source) :]] = self.versions.pop(old)


@pytest.mark.parametrize("seed", range(5))
def test_each_entry_is_in_a_node_whose_ends_match_the_tree(seed):
    chance = random.Random(seed)
    for _ in range(400):
        tree = Tree(chance)
        for _ in range(20):
            tree.change()
        before, tree.entries = dict(tree.versions), []
        for _ in range(chance.randint(1, 30)):
            tree.change()
        nodes = [node for node in net_nodes(tree.entries) if node.entries]
        assert sum(len(node.entries) for node in nodes) == len(tree.entries)
        for node in nodes:
            assert node.before in (None, before.get(node.old_path))
            assert node.after in (None, tree.versions.get(node.path))
