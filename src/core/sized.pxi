# Values that count by their sizes, though they are not arrays: sparse matrices, data frames,
# collections and texts. The words are the type, then its traits and its first item if the type's
# word says so, then a header and the sizes.

cdef enum:
    LONG_TEXT = 64
    LONG_SEQUENCE = 32
    MAX_SHAPE = 32

cdef enum:
    HAS_SIZES = 1 << 8
    HAS_TRAITS = 1 << 9
    HAS_ITEM = 1 << 10

LONGEST_SHORT_SEQUENCE = LONG_SEQUENCE

cdef object NO_ITEM = object()
cdef dict trait_names = {}


cdef object add_sized(Words* words, list held, kind, traits, item, tuple sizes, int depth):
    cdef uint64_t tag = OPAQUE_TAG | HAS_SIZES
    tag |= (HAS_TRAITS if traits else 0) | (0 if item is NO_ITEM else HAS_ITEM)
    add_address(words, held, tag, kind)
    if traits:
        add_token(words, held, traits)
    item = None if item is NO_ITEM else add_sample(words, held, item, depth + 1)
    words_add(words, SIZED_TAG | len(sizes) << 8)
    for size in sizes:
        words_add(words, <int64_t>size)
    return None if held is None else Sized(kind, sizes, traits, item)


cdef object add_opaque(Words* words, list held, kind):
    add_address(words, held, OPAQUE_TAG, kind)
    return None if held is None else Opaque(kind)


cdef object add_by_length(Words* words, list held, sequence, int depth):
    """Add a list or a tuple of any length in constant time."""
    first = next(iter(sequence), NO_ITEM)
    return add_sized(words, held, type(sequence), "", first, (len(sequence),), depth)


cdef object add_sample(Words* words, list held, item, int depth):
    """Add what one item says of all: an array's layout, a sequence's length, or else its type."""
    check_depth(depth)
    kind = type(item)
    cdef Category category = info_for(kind).category
    if kind is Opaque or category in (NDARRAY, FOREIGN_ARRAY, SPEC, QUANTIZED, SIZED):
        return add_value(words, held, item, BY_ITEMS, depth)
    if category == SEQUENCE:
        return add_by_length(words, held, item, depth)
    return add_opaque(words, held, kind)


cdef object add_object(Words* words, list held, value, TypeInfo info):
    """Add an object by its shape or its length. One that has neither counts by its type."""
    cdef tuple sizes = None
    traits = ""
    try:
        if info.category == COLLECTION:
            sizes = (len(value),)
            if isinstance(value, std_array.array):
                traits = sys.intern(value.typecode)
        elif (sizes := as_sizes(getattr(value, "shape", None))) is not None:
            if info.has_nnz:
                sizes += as_sizes((value.nnz,)) or ()
            if info.may_have_dtype:
                traits = trait_name(getattr(value, "dtype", None))
    except Exception as error:  # A call must not fail on a property that it would never read.
        propagate(error)
        sizes = None
    if sizes is None or isinstance(value, dict):
        add_state_of_hidden_tensors(words, value)
    if sizes is None:
        return add_opaque(words, held, type(value))
    return add_sized(words, held, type(value), traits, NO_ITEM, sizes, 0)


cdef object add_unstrided(Words* words, list held, array, TypeInfo info, bint tracked):
    """Add an array that has no strides, such as a sparse tensor."""
    if not is_tensor(<PyObject*>array):
        return add_object(words, held, array, info)
    cdef tuple sizes = None if array.is_nested else as_sizes(array.shape)
    if sizes is None:
        return add_opaque(words, held, type(array))
    layout, dtype = trait_name(array.layout), trait_name(array.dtype)
    if layout.startswith("sparse") and not array.is_meta:
        sizes += (array._nnz(),)
    traits = f"{layout} {dtype} {array.device}{' requires_grad' if tracked else ''}"
    return add_sized(words, held, type(array), traits, NO_ITEM, sizes, 0)


cdef tuple as_sizes(shape):
    """Return a shape as plain integers, or None if it is anything else."""
    if not isinstance(shape, (tuple, list)) or not 0 < len(shape) <= MAX_SHAPE:
        return None
    for size in shape:
        if not isinstance(size, (int, cnp.integer)) or not 0 <= size < (1LL << 62):
            return None
    return tuple([int(size) for size in shape])


cdef str trait_name(trait):
    """Name a dtype or a layout. Another library's dtype goes by its class, since its repr may hold
    data, as that of a categorical column does."""
    if trait is None:
        return ""
    if not isinstance(trait, cnp.dtype) and type(trait).__module__ != "torch":
        return type(trait).__name__
    name = trait_names.get(trait)
    if name is None:
        if len(trait_names) >= 256:
            trait_names.clear()
        name = trait_names[trait] = str(trait).removeprefix("torch.")
    return name
