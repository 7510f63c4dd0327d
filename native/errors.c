/* Exceptions that arise inside a graph, and must be raised once CPython has the frame again. */
#include "sot.h"

#include <stdatomic.h>

PyObject *sot_take_error(void)
{
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback)
        PyException_SetTraceback(error, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return error;
}

static atomic_int errors_due;

static int raise_now(void *error)
{
    errors_due--;
    PyErr_SetObject((PyObject *)Py_TYPE((PyObject *)error), error);
    Py_DECREF((PyObject *)error);
    return -1;
}

/* Steals the exception of a signal handler that ran at a point where CPython could not take over. */
void sot_raise_later(PyObject *error)
{
    if (sot_is_main_thread() && Py_AddPendingCall(raise_now, error) == 0)
        errors_due++;
    else
        Py_DECREF(error);
}

bool sot_error_is_due(void)
{
    return errors_due;
}

static _Thread_local PyObject *failure;

/* Steals the error of a library call, and drops from its traceback the frames that only made the call. */
void sot_keep_failure(PyObject *error)
{
    PyObject *traceback = PyException_GetTraceback(error);
    PyTracebackObject *entry = traceback == Py_None ? NULL : (PyTracebackObject *)traceback;
    for (; entry; entry = entry->tb_next) {
        PyCodeObject *code = PyFrame_GetCode(entry->tb_frame);
        if (PyUnicode_CompareWithASCIIString(code->co_name, CALLER_NAME) == 0)
            PyException_SetTraceback(error, entry->tb_next ? (PyObject *)entry->tb_next : Py_None);
        Py_DECREF(code);
    }
    Py_XDECREF(traceback);
    Py_XSETREF(failure, error);
}

/* `~failure` stands in resume code where the call stood. Without an error, it was the run that lacked memory. */
static PyObject *raise_failure(PyObject *self)
{
    PyObject *error = failure;
    if (!error)
        return PyErr_NoMemory();
    failure = NULL;
    PyErr_Restore(Py_NewRef(Py_TYPE(error)), error, PyException_GetTraceback(error));
    return NULL;
}

PyTypeObject FailureType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "sot.native.Failure",
    .tp_basicsize = sizeof(PyObject),
    .tp_new = PyType_GenericNew,
    .tp_as_number = &(PyNumberMethods){.nb_invert = raise_failure},
};
