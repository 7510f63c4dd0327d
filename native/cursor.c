/* The iterator that a `for` loop finds on the stack after an exit. Unlike CPython's own, its state
   can be read by guards, so that native code can take the loop over again.

   Cursor(source, start, step, count, position) yields, for k = start + step * position:
     k itself            if source is None
     source[k]           otherwise; a negative count means "to the end of a list that may grow"
   Cursor(parts) yields tuples of the next items of its parts, as zip does. */
#include "sot.h"

#define ENDLESS ((Py_ssize_t)1 << 62)

typedef struct {
    PyObject_HEAD
    PyObject *source;
    PyObject *parts;
    Py_ssize_t start, step, count, position;
} Cursor;

static PyObject *next_of_parts(PyObject *parts)
{
    PyObject *items = PyTuple_New(PyTuple_GET_SIZE(parts));
    for (Py_ssize_t i = 0; items && i < PyTuple_GET_SIZE(parts); i++) {
        PyObject *item = PyIter_Next(PyTuple_GET_ITEM(parts, i));
        if (item)
            PyTuple_SET_ITEM(items, i, item);
        else
            Py_CLEAR(items);
    }
    return items;
}

static PyObject *next(Cursor *self)
{
    if (self->parts)
        return next_of_parts(self->parts);
    if (self->count >= 0 && self->position >= self->count)
        return NULL;
    Py_ssize_t index = self->start + self->step * self->position++;
    if (self->source == Py_None)
        return PyLong_FromSsize_t(index);
    return index < PySequence_Size(self->source) ? PySequence_GetItem(self->source, index) : NULL;
}

static PyObject *construct(PyObject *type, PyObject *const *args, size_t flags, PyObject *names)
{
    Py_ssize_t count = PyVectorcall_NARGS(flags);
    if (count != 5 && !(count == 1 && PyTuple_CheckExact(args[0])))
        return PyErr_Format(PyExc_TypeError, "expected a tuple of cursors, or a source and four integers");
    Cursor *self = (Cursor *)PyType_GenericAlloc(&CursorType, 0);
    if (!self)
        return NULL;
    if (count == 1) {
        self->parts = Py_NewRef(args[0]);
        return (PyObject *)self;
    }
    self->source = Py_NewRef(args[0]);
    self->start = PyLong_AsSsize_t(args[1]);
    self->step = PyLong_AsSsize_t(args[2]);
    self->count = PyLong_AsSsize_t(args[3]);
    self->position = PyLong_AsSsize_t(args[4]);
    if (PyErr_Occurred())
        Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *as_cursor(PyObject *iterator, Py_ssize_t owners);

/* Steals `first`, which may be NULL. */
static PyObject *zipped(PyObject *first, PyObject *const *iterators, Py_ssize_t count, Py_ssize_t owners)
{
    PyObject *parts = first ? Py_BuildValue("[N]", first) : PyList_New(0);
    for (Py_ssize_t i = 0; parts && i < count; i++) {
        PyObject *part = as_cursor(iterators[i], owners);
        if (!part || PyList_Append(parts, part) < 0)
            Py_CLEAR(parts);
        Py_XDECREF(part);
    }
    PyObject *cursor = parts && count ? PyObject_CallFunction((PyObject *)&CursorType, "(N)", PyList_AsTuple(parts)) : NULL;
    Py_XDECREF(parts);
    return cursor;
}

static PyObject *over(PyObject *source, PyObject *position)
{
    PyObject *type = (PyObject *)&CursorType;
    bool is_range = PyRange_Check(source);
    if (!is_range && !PyList_CheckExact(source) && !PyTuple_CheckExact(source) && !PyArray_CheckExact(source))
        return NULL;
    Py_ssize_t count = PyList_Check(source) ? -1 : PyObject_Size(source);
    if (PyErr_Occurred())
        return NULL;
    if (!is_range)
        return PyObject_CallFunction(type, "OiinO", source, 0, 1, count, position);
    return PyObject_CallFunction(type, "ONNnO", Py_None, PyObject_GetAttrString(source, "start"),
                                 PyObject_GetAttrString(source, "step"), count, position);
}

/* NULL, perhaps with an error, unless it is one of CPython's own iterators and only its `owners` can see it. */
static PyObject *as_cursor(PyObject *iterator, Py_ssize_t owners)
{
    PyTypeObject *type = Py_TYPE(iterator);
    bool is_plain = type == &PyRangeIter_Type || type == &PyListIter_Type || type == &PyTupleIter_Type ||
                    type == &PySeqIter_Type;
    if (Py_REFCNT(iterator) > owners || !(is_plain || type == &PyZip_Type || type == &PyEnum_Type))
        return NULL;
    PyObject *state = PyObject_CallMethod(iterator, "__reduce__", NULL), *cursor = NULL, *zero = PyLong_FromLong(0);
    PyObject *arguments = state ? PyTuple_GET_ITEM(state, 1) : NULL;
    PyObject *extra = state && PyTuple_GET_SIZE(state) > 2 ? PyTuple_GET_ITEM(state, 2) : Py_None;
    PyObject **items = state ? PySequence_Fast_ITEMS(arguments) : NULL;
    if (state && is_plain)
        cursor = over(items[0], extra == Py_None ? zero : extra);
    else if (state && type == &PyZip_Type && extra == Py_None)
        cursor = zipped(NULL, items, PyTuple_GET_SIZE(arguments), 1);
    else if (state && type == &PyEnum_Type && llabs(PyLong_AsSsize_t(items[1]) / 2) < ENDLESS / 4 && !PyErr_Occurred()) {
        PyObject *counter = PyObject_CallFunction((PyObject *)&CursorType, "OOini", Py_None, items[1], 1, ENDLESS, 0);
        cursor = counter ? zipped(counter, items, 1, 2) : NULL;
    }
    Py_XDECREF(state);
    Py_DECREF(zero);
    return cursor;
}

/* `cursor @ iterator` is how resume code starts a loop that native code may take over. */
static PyObject *replace_iterator(PyObject *self, PyObject *iterator)
{
    PyObject *cursor = as_cursor(iterator, 1);
    PyErr_Clear();
    return cursor ? cursor : Py_NewRef(iterator);
}

static void destroy(Cursor *self)
{
    Py_XDECREF(self->source);
    Py_XDECREF(self->parts);
    PyObject_Free(self);
}

PyTypeObject CursorType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "sot.native.Cursor",
    .tp_basicsize = sizeof(Cursor),
    .tp_vectorcall = construct,
    .tp_dealloc = (destructor)destroy,
    .tp_as_number = &(PyNumberMethods){.nb_matrix_multiply = replace_iterator},
    .tp_iter = PyObject_SelfIter,
    .tp_iternext = (iternextfunc)next,
    .tp_members = (PyMemberDef[]){
        {"source", T_OBJECT, offsetof(Cursor, source), READONLY},
        {"parts", T_OBJECT, offsetof(Cursor, parts), READONLY},
        {"start", T_PYSSIZET, offsetof(Cursor, start), READONLY},
        {"step", T_PYSSIZET, offsetof(Cursor, step), READONLY},
        {"count", T_PYSSIZET, offsetof(Cursor, count), READONLY},
        {"position", T_PYSSIZET, offsetof(Cursor, position), READONLY},
        {NULL},
    },
};
