/* The iterator that a `for` loop finds on the stack after an exit. Unlike CPython's own, its state
   can be read by guards, so that native code can take the loop over again.

   Cursor(source, start, step, count, position) yields, for k = start + step * position:
     k itself            if source is None
     source[k]           otherwise; a negative count means "to the end of a list that may grow"
   Cursor(parts) yields tuples of the next items of its parts, as zip does. */
#include "sot.h"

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
