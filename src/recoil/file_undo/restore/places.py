"""Where each node of a plan is now, and where it will be once renamed folders have gone back."""

from collections.abc import Collection
from functools import cached_property

from recoil.file_undo.net import Node


class Places:
    """The paths of nodes, given what becomes of each renamed folder.

    Those in `going_back` are renamed back. Those in `staying` keep their new names, and those in
    `already_back` were renamed back by someone else.
    """

    def __init__(
        self,
        going_back: Collection[Node],
        staying: Collection[Node],
        already_back: Collection[Node],
    ) -> None:
        self._going_back, self._staying, self._already_back = going_back, staying, already_back
        self._finals: dict[Node, str] = {}

    def source(self, node: Node) -> str:
        """Where the node is now."""
        if not self._already_back or node.parent is None:
            return node.path
        if node in self._already_back:
            return node.old_path
        return f"{self.source(node.parent)}/{node.name}"

    def final(self, node: Node) -> str:
        """Where the node's old version belongs. RecursionError if folders form a circle."""
        if node.parent is None or node.old_parent is None:
            return ""
        if node not in self._finals:
            if node in self._staying:
                self._finals[node] = f"{self.final(node.parent)}/{node.name}"
            else:
                self._finals[node] = f"{self.final(node.old_parent)}/{node.old_name}"
        return self._finals[node]

    def is_carried(self, node: Node) -> bool:
        """Whether what is at the node now ends up at its final path with no work of its own."""
        while node.parent and node not in self._going_back and node not in self._already_back:
            if node.is_moved and node not in self._staying:
                return False
            node = node.parent
        return True

    @cached_property
    def _by_final_path(self) -> dict[str, Node]:
        return {self.final(node): node for node in self._going_back}

    @cached_property
    def _leaving_folders(self) -> set[str]:
        return set(map(self.source, self._going_back))

    def is_in_leaving_folder(self, path: str) -> bool:
        """Whether what is at `path` now lies in a folder that is renamed back."""
        while path := path.rpartition("/")[0]:
            if path in self._leaving_folders:
                return True
        return False

    def occupant_of(self, final: str) -> str:
        """The present path of what the renames alone would leave at `final`, or in its way."""
        folder, finals = final, self._by_final_path
        while folder := folder.rpartition("/")[0]:
            if folder in finals:
                return self.source(finals[folder]) + final[len(folder) :]
        return final
