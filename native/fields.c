/* Reads the fields of objects that a graph has found while it runs, exactly as guards read those of inputs. */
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
