# Keys. Each value adds words that begin with a tag and fix their own length, so two keys have the
# same words only if all their values are equal.
#
# A hit passes `held=None` and wants only the words. A miss passes a list: it receives the objects
# whose address or serial is among the words, and each function returns its value as a problem
# holds it.

cdef enum:
    NONE_TAG, FALSE_TAG, TRUE_TAG, INT_TAG, FLOAT_TAG, STR_TAG, ARRAY_TAG, TUPLE_TAG, SEQUENCE_TAG
    KEYWORDS_TAG, OBJECT_TAG, TYPED_TAG, OPAQUE_TAG, TOKEN_TAG, SIZED_TAG

cdef enum:
    MAX_DEPTH = 32
    MAX_INLINE_TEXT = 256

# How texts and sequences count.
cdef enum Counting:
    LONG_BY_LENGTH  # Short ones by their contents.
    BY_ITEMS        # All by their contents, which a hook reads.
    BY_LENGTH       # Texts and lists have proved to be data, however short.
    ALL_BY_VALUE    # Nothing counts by its type or its sizes.

COUNT_LONG_BY_LENGTH, COUNT_BY_ITEMS, COUNT_BY_LENGTH = LONG_BY_LENGTH, BY_ITEMS, BY_LENGTH

cdef PyObject* ndarray_type = <PyObject*>cnp.ndarray


cdef inline int add_common(Words* words, PyObject* value) except -1:
    """Add a value of one of the commonest types. Return 0, having added nothing, for any other."""
    cdef PyObject* kind = Py_TYPE_OF(value)
    cdef long long number
    cdef int overflow
    if kind == ndarray_type:
        return add_plain_array(words, value)
    if value == <PyObject*>None:
        words_add(words, NONE_TAG)
    elif kind == <PyObject*>int:
        number = PyLong_AsLongLongAndOverflow(value, &overflow)
        if overflow or not -(1LL << 55) <= number < 1LL << 55:
            return 0
        words_add(words, INT_TAG | <uint64_t>number << 8)
    elif kind == <PyObject*>bool_type:
        words_add(words, TRUE_TAG if <object>value is True else FALSE_TAG)
    elif kind == <PyObject*>str and len(<str>value) <= LONG_TEXT:
        return add_text(words, value)
    else:
        return 0
    return 1


cdef object bool_type = type(True)


cdef int add_text(Words* words, PyObject* text) except -1:
    cdef Py_ssize_t size
    cdef const char* utf8 = PyUnicode_AsUTF8AndSize(text, &size)
    if utf8 == NULL or size > MAX_INLINE_TEXT:
        PyErr_Clear()
        return 0
    cdef uint64_t* target = words_extend(words, 1 + (size + 7) // 8)
    target[(size + 7) // 8] = 0
    target[0] = STR_TAG | size << 8
    memcpy(target + 1, utf8, size)
    return 1


cdef inline int add_address(Words* words, list held, uint64_t tag, value) except -1:
    if held is not None:
        held.append(value)
    words_add(words, tag)
    return words_add(words, <uintptr_t><PyObject*>value)


cdef int add_token(Words* words, list held, value) except -1:
    cdef Token token = token_for(value)
    if held is not None:
        held.append(token)
    return words_add(words, TOKEN_TAG | token.serial << 8)


cdef object add_value(Words* words, list held, value, Counting counting, int depth):
    """Add any value."""
    cdef double number
    cdef bint by_value = counting == ALL_BY_VALUE
    cdef bint by_length = counting == LONG_BY_LENGTH or counting == BY_LENGTH
    kind = type(value)
    if isinstance(value, str) and by_length and not isinstance(value, enum.Enum):
        if counting == BY_LENGTH or len(value) > LONG_TEXT:
            return add_sized(words, held, kind, "", NO_ITEM, (len(value),), depth)
    if (held is None or kind is not <object>ndarray_type) and not (
        by_value and kind is <object>ndarray_type
    ):
        if add_common(words, <PyObject*>value):
            return value
    if kind is str and add_text(words, <PyObject*>value):
        return value
    if kind is tuple and not (by_length and len(<tuple>value) > LONG_SEQUENCE):
        words_add(words, TUPLE_TAG | len(<tuple>value) << 8)
        return add_items(words, held, value, counting, depth)
    if by_value and kind is float:
        number = value
        words_add(words, FLOAT_TAG)
        memcpy(words_extend(words, 1), &number, 8)
        return value

    cdef TypeInfo info = info_for(kind)
    cdef Category category = info.category
    if category == IDENTITY:
        add_address(words, held, OBJECT_TAG, value)
    elif category == INTEGER:
        add_address(words, held, TYPED_TAG, kind)
        add_value(words, held, int(value), ALL_BY_VALUE, depth)
    elif category == SPEC:
        add_spec(words, held, value)
    elif category == QUANT_TYPE:
        return add_value(words, held, (<QuantTypeBase>value)._spec, ALL_BY_VALUE, depth + 1)
    elif category == QUANTIZED:
        return add_quantized(words, held, value)
    elif kind is Opaque:
        add_address(words, held, OPAQUE_TAG, value.type)
    elif category == SIZED:
        item = NO_ITEM if value.item is None else value.item
        add_sized(words, held, value.type, value.traits, item, value.sizes, depth)
    elif category == SEQUENCE:
        if by_length and (len(value) > LONG_SEQUENCE or counting == BY_LENGTH and kind is list):
            return add_by_length(words, held, value, depth)
        return add_sequence(words, held, value, counting, depth)
    elif by_value and category in (NDARRAY, FOREIGN_ARRAY):
        if not hasattr(value, "tolist"):
            raise TypeError("is an array, which cannot count by value")
        add_token(words, held, str(value.dtype))
        return add_value(words, held, value.tolist(), ALL_BY_VALUE, depth + 1)
    elif category == NDARRAY:
        return add_ndarray(words, held, value, kind_with_unit(value, info), None)
    elif category == FOREIGN_ARRAY:
        if info.tracks_gradients and words.torch_state >= 0 and is_tensor(<PyObject*>value):
            return add_tensor_with_state(words, held, value, info)
        return add_foreign_array(words, held, value, info, None)
    elif category == HASHABLE or by_value:
        add_token(words, held, (kind, value))
    elif category == SCALAR:
        return add_opaque(words, held, kind)
    else:
        return add_object(words, held, value, info)
    return value


cdef object add_sequence(Words* words, list held, value, Counting counting, int depth):
    """Add a list, or an instance of a subclass of list or tuple."""
    cdef tuple items = tuple(value)  # Another thread may be changing the list.
    kind = type(value)
    add_address(words, held, SEQUENCE_TAG | len(items) << 8, kind)
    items = add_items(words, held, items, counting, depth)
    if held is None:
        return None
    if isinstance(value, list):
        return list(items)
    return kind._make(items) if hasattr(kind, "_make") else items


cdef inline int check_depth(int depth) except -1:
    if depth >= MAX_DEPTH:
        raise OverflowError(f"is nested more than {MAX_DEPTH} deep, or contains itself")
    return 0


cdef tuple add_items(Words* words, list held, tuple items, Counting counting, int depth):
    check_depth(depth)
    if held is not None:
        return tuple([add_value(words, held, item, counting, depth + 1) for item in items])
    for item in items:
        add_value(words, None, item, counting, depth + 1)


cdef dict add_keywords(Words* words, list held, dict keywords, Counting counting):
    words_add(words, KEYWORDS_TAG | len(keywords) << 8)
    described = {}
    for name in sorted(keywords):
        add_value(words, held, name, ALL_BY_VALUE, 0)
        described[name] = add_value(words, held, keywords[name], counting, 0)
    return described


@cython.final
@cython.no_gc_clear
cdef class Key:
    """A problem's identity in memory. Keys are compared in full; the hash only finds them."""

    cdef uint64_t* words
    cdef Py_ssize_t count
    cdef uint64_t hash
    cdef list held
    cdef tuple described
    cdef readonly object label
    cdef readonly int torch_state
    cdef readonly tuple overlaps  # Set only by a dispatcher's `_key`.
    cdef readonly int64_t sharing  # Likewise: see find_sharing.

    def __init__(self):
        raise ArgumentTypeError("keys are made by make_key()")

    def __dealloc__(self):
        free(self.words)

    def __hash__(self):
        return <Py_hash_t>(self.hash >> 1)

    def __eq__(self, other):
        if type(other) is not Key:
            return NotImplemented
        return self.count == (<Key>other).count and words_equal(
            self.words, (<Key>other).words, self.count
        )

    def __repr__(self):
        return repr(self.described if self.label is None else self.label)

    def values(self):
        """Return what the key holds of each argument."""
        return self.described

    def under(self, Snapshot settings not None, label=None):
        """Return the key of this problem under these settings."""
        cdef Key key = new_key(self.words, self.count, settings.serial, [self, settings])
        key.described, key.label, key.torch_state = self.described, label, self.torch_state
        return key


cdef Key new_key(const uint64_t* words, Py_ssize_t count, uint64_t last, list held):
    """Return a key of these words, and of `last` unless that is 0."""
    cdef Key key = Key.__new__(Key)
    key.words = <uint64_t*>malloc((count + 1) * sizeof(uint64_t))
    if key.words == NULL:
        raise MemoryError()
    memcpy(key.words, words, count * sizeof(uint64_t))
    key.words[count] = last
    key.count = count + (last != 0)
    key.hash = words_hash(key.words, key.count)
    key.held = held
    return key


def key_of(tuple values not None, dict keywords not None, bint by_value=False):
    """Return the key of a call that belongs to no operator. `by_value` is as under `key=`. Texts
    and sequences count by their contents, since what a cache holds may depend on those."""
    cdef Words words
    cdef list held = []
    cdef Key key
    words_open(&words)
    try:
        words_add(&words, 0)
        described = add_value(&words, held, values, ALL_BY_VALUE if by_value else BY_ITEMS, 0)
        described += (add_keywords(&words, held, keywords, BY_ITEMS),)
        key = new_key(words.data, words.count, 0, held)
    except (OverflowError, TypeError) as error:
        raise unfit_for_key("a value", error) from error
    finally:
        words_close(&words)
    key.described = described
    return key


cdef Key as_key(value):
    """Return a key as it is. Any other value counts by its own hash and equality, as in a dict."""
    if type(value) is Key:
        return value
    cdef Token token
    try:
        token = token_for((Key, value))
    except TypeError as error:
        raise unfit_for_key("a value", error) from error
    cdef uint64_t[2] words = [0, TOKEN_TAG | token.serial << 8]
    return new_key(words, 2, 0, [token])


cdef object unfit_for_key(str subject, error, str advice=""):
    if isinstance(error, OverflowError):
        return ArgumentError(f"{subject} {error}{advice}")
    return ArgumentTypeError(f"{subject} cannot be part of a key ({error}){advice}")
