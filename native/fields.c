/* Reads and writes the fields and items of real objects while a graph runs. Reads are exactly those of guards. */
#include "steps.h"

PyObject *sot_load_field(PyObject *owner, PyObject *name)
{
    GuardStep step = {.kind = PyDict_CheckExact(owner) ? LOAD_ITEM : LOAD_ATTRIBUTE, .object = name};
    return sot_load(&step, owner);
}

/* Borrowed from the owner. `name` indexes the program's table. */
PyObject *sot_field(Run *run, PyObject *owner, int64_t name)
{
    sot_take_gil(run);
    PyObject *value = sot_load_field(owner, PyTuple_GET_ITEM(run->program->plans, name));
    Py_DECREF(value);
    return value;
}

/* A new number, or NULL. `maker` indexes `float`, `int` or a dtype. */
PyObject *sot_box(Run *run, int64_t maker, void *bits)
{
    sot_take_gil(run);
    PyObject *kind = PyTuple_GET_ITEM(run->program->plans, maker);
    if (kind == (PyObject *)&PyFloat_Type)
        return PyFloat_FromDouble(*(double *)bits);
    return kind == (PyObject *)&PyLong_Type ? PyLong_FromLongLong(*(int64_t *)bits)
                                            : PyArray_Scalar(bits, (PyArray_Descr *)kind, NULL);
}

/* The three below steal `value`, which may be NULL. After a failure the run exits, and CPython repeats the step. */
static int64_t settle(bool has_failed, PyObject *value)
{
    if (UNLIKELY(has_failed))
        PyErr_Clear();
    Py_XDECREF(value);
    return has_failed;
}

int64_t sot_append(Run *run, PyObject *list, PyObject *value)
{
    return settle(!value || PyList_Append(list, value), value);
}

int64_t sot_set_item(Run *run, PyObject *list, int64_t index, PyObject *value)
{
    return settle(!value || PySequence_SetItem(list, index, value), value);
}

int64_t sot_set_attribute(Run *run, PyObject *owner, int64_t name, PyObject *value)
{
    return settle(!value || PyObject_SetAttr(owner, PyTuple_GET_ITEM(run->program->plans, name), value), value);
}
