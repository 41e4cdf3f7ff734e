"""A tensor that has no memory: it reads and writes an array of the tables when it is used."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from .arrays import Array

aten = torch.ops.aten
_RANDOM_FILLS = (aten.normal_.default, aten.uniform_.default)
_FILLS = (aten.fill_.Scalar, aten.fill_.Tensor, aten.zero_.default, aten.copy_.default)


class TableView(Tensor):
    """Any use of its values is collective, and brings the rows that it spans to each rank.

    Fills and copies go chunk by chunk, and each rank keeps its own rows of what it passes.
    """

    array: Array
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, array: Array, like: Tensor | None = None, layout: Tensor | None = None) -> Any:
        """It takes its dtype and device from `like`, and its place in the array from `layout`."""
        if layout is None:
            layout = torch.empty(array.shape, device="meta")
        view = Tensor._make_wrapper_subclass(
            cls,
            layout.shape,
            strides=layout.stride(),
            storage_offset=layout.storage_offset(),
            dtype=array.dtype if like is None else like.dtype,
            device="cpu" if like is None or like.is_meta else like.device,
        )
        view.array = array
        return view

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()

    @classmethod
    def __torch_dispatch__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if (parts := func.decompose(*args, **kwargs)) is not NotImplemented:
            return parts
        view = args[0] if args and isinstance(args[0], TableView) else None
        if view is not None and func.is_view and func is not aten.view.dtype:
            layouts = func(
                view._view_of(torch.empty(view.array.shape, device="meta")), *args[1:], **kwargs
            )
            return tree_map_only(Tensor, view._with_layout, layouts)
        if view is not None and func in _RANDOM_FILLS + _FILLS and view._is_whole_rows():
            view._fill(func, args[1:], kwargs)
            return view
        return _run_on_copies(func, args, kwargs)

    def copied(self) -> Tensor:
        """Collective. Returns its values in a plain tensor."""
        first, end = self._span()
        return self._view_of(self._read(first, end), first)

    # Tensor's own versions of these methods need memory, so they work on a copy.

    def numpy(self, **options: Any) -> Any:
        values = self.copied().numpy(**options)
        values.flags.writeable = False  # a write would be lost
        return values

    def tolist(self) -> Any:
        return self.copied().tolist()

    def __dlpack__(self, **options: Any) -> Any:
        return self.copied().__dlpack__(**options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.copied().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.copied()

    def __repr__(self) -> str:
        """It shows its values only where that is cheap, and needs no other rank."""
        if type(self) is TableView and self.numel() == 1 and self.array.tables.world_size == 1:
            return repr(self.copied())
        return f"TableView(table={self.array.name!r}, size={tuple(self.shape)}, dtype={self.dtype})"

    def _with_layout(self, layout: Tensor) -> "TableView":
        return TableView(self.array, self, layout)

    def _span(self) -> tuple[int, int]:
        """Returns the first of its rows, and the one after the last."""
        if self.numel() == 0:
            return 0, 0
        reach = sum((size - 1) * step for size, step in zip(self.shape, self.stride(), strict=True))
        first = self.storage_offset()
        return first // self.array.width, (first + reach) // self.array.width + 1

    def _is_whole_rows(self) -> bool:
        first, end = self._span()
        return bool(self.is_contiguous() and self.numel() == (end - first) * self.array.width)

    def _read(self, first: int, end: int) -> Tensor:
        return self.array.read(first, end).to(self.device, self.dtype)

    def _view_of(self, rows: Tensor, first: int = 0) -> Tensor:
        """Applies this view to a tensor that has the array's rows from `first` on."""
        offset = rows.storage_offset() + self.storage_offset() - first * self.array.width
        return rows.as_strided(self.shape, self.stride(), offset if self.numel() else 0)

    def _fill(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        array, (first, end) = self.array, self._span()
        if func in _RANDOM_FILLS:
            generator = kwargs.get("generator")
            array.draw(first, end, lambda rows, own: func(rows, *args, generator=own), generator)
            return
        array.barrier()
        source = args[0] if args else 0
        if not isinstance(source, Tensor):
            source = torch.tensor(source, device="cpu")
        source = source.detach().expand(self.shape).reshape(end - first, *array.shape[1:])
        for start, stop in array.chunks(first, end):
            values = source[start - first : stop - first]
            array.write(start, values.copied() if isinstance(values, TableView) else values)


def _run_on_copies(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    copies: dict[int, tuple[int, Tensor, Tensor]] = {}

    def copy_of(view: TableView) -> Tensor:
        if id(view) not in copies:
            first, end = view._span()
            rows = view._read(first, end)
            copies[id(view)] = first, rows, view._view_of(rows, first)
        return copies[id(view)][2]

    plain_args, plain_kwargs = tree_map_only(TableView, copy_of, (args, kwargs))
    result = func(*plain_args, **plain_kwargs)
    for position, formal in enumerate(func._schema.arguments):
        if formal.alias_info is None or not formal.alias_info.is_write:
            continue
        for view in tree_leaves(
            args[position] if position < len(args) else kwargs.get(formal.name)
        ):
            if isinstance(view, TableView):
                first, rows, copy = copies[id(view)]
                view.array.write(first, rows)
                result = view if result is copy else result
    return result
