"""The net effect of a run of entries: for each path, its entries across renames of folders."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from recoil.file_undo.steps import Entry
from recoil.file_undo.versions import Version


@dataclass(slots=True, eq=False)
class Node:
    """A place in the tree, which keeps its entries when a folder above it is renamed.

    Renaming a folder swaps the nodes of its old and its new path. So each node has exactly one
    path before the entries, `old_path`, and one after them, `path`.
    """

    old_parent: "Node | None"
    old_path: str
    parent: "Node | None"
    name: str
    path: str = ""
    children: dict[str, "Node"] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    # The node that had the path to which this one was last renamed.
    displaced: "Node | None" = None

    @property
    def old_name(self) -> str:
        return self.old_path.rpartition("/")[2]

    @property
    def is_moved(self) -> bool:
        """Whether this very node was renamed, and not only a folder above it."""
        return self.parent is not self.old_parent or self.name != self.old_name

    @property
    def before(self) -> Version | None:
        return self.entries[0].before if self.entries else None

    @property
    def after(self) -> Version | None:
        return self.entries[-1].after if self.entries else None


def net_nodes(entries: Iterable[Entry]) -> list[Node]:
    """The nodes that have entries or were renamed, each after the folders that it now lies in."""
    root = Node(None, "", None, "")
    folders = {"": root}

    def node_at(path: str) -> Node:
        parent_path, _, name = path.rpartition("/")
        if (parent := folders.get(parent_path)) is None:
            parent = root
            for part in parent_path.split("/")[1:]:
                parent = _child(parent, part)
            folders[parent_path] = parent
        return _child(parent, name)

    for entry in sorted(entries, key=lambda entry: entry.time):
        node = node_at(entry.path)
        node.entries.append(entry)
        if entry.moved_to:
            _rename(node, node_at(entry.moved_to))
            folders.clear()
            folders[""] = root
    return [node for node in _walk(root) if node.entries or node.is_moved]


def _child(parent: Node, name: str) -> Node:
    if (child := parent.children.get(name)) is None:
        child = parent.children[name] = Node(parent, f"{parent.old_path}/{name}", parent, name)
    return child


def _rename(folder: Node, target: Node) -> None:
    """Swap the two nodes. An empty node that the folder had displaced gets its place back."""
    earlier, folder.displaced = folder.displaced, target
    _swap(folder, target)
    # A node that was put below itself would be cut off from the tree, with all its entries.
    if earlier and _is_vacant(earlier) and not _lies_in(earlier, target):
        _swap(earlier, target)


def _is_vacant(node: Node) -> bool:
    """Whether nothing is at the node or below it. A folder's entry can outlast its contents."""
    nodes = [node]
    for each in nodes:
        if each.after is not None:
            return False
        nodes += each.children.values()
    return True


def _lies_in(node: Node | None, folder: Node) -> bool:
    """Whether `node` is `folder`, or is now below it."""
    while node and node is not folder:
        node = node.parent
    return node is folder


def _swap(one: Node, other: Node) -> None:
    one.parent, one.name, other.parent, other.name = other.parent, other.name, one.parent, one.name
    for node in (one, other):
        assert node.parent
        node.parent.children[node.name] = node


def _walk(root: Node) -> Iterator[Node]:
    """Yield all nodes below `root`, siblings together, and give each its present path."""
    folders = [root]
    for folder in folders:
        for name, child in folder.children.items():
            child.path = f"{folder.path}/{name}"
            yield child
            if child.children:
                folders.append(child)
