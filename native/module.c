/* Fills the module sot.native. Calls through cffi carry no objects, so the one cffi function takes the
   GIL and adds ordinary C-API functions and types. */
#define SOT_IMPORTS_NUMPY
#include "steps.h"

#define NO_IMPORT_UFUNC
#define PY_UFUNC_UNIQUE_SYMBOL sot_ufunc_api
#include <numpy/arrayscalars.h>
#include <numpy/ufuncobject.h>

PyObject *sot_unbound, *sot_miss;
int64_t sot_native_runs;

/* The caller frees the result with PyMem_Free, and looks for an error. */
int64_t *sot_read_numbers(PyObject *tuple, int *count)
{
    int64_t *numbers = PyMem_Calloc(PyTuple_GET_SIZE(tuple) + 1, sizeof *numbers);
    *count = numbers ? PyTuple_GET_SIZE(tuple) : (PyErr_NoMemory(), 0);
    for (int i = 0; i < *count; i++)
        numbers[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple, i));
    return numbers;
}

PyObject *sot_list_of(PyObject *const *items, Py_ssize_t count)
{
    PyObject *list = PyList_New(count);
    for (Py_ssize_t i = 0; list && i < count; i++)
        PyList_SET_ITEM(list, i, Py_NewRef(items[i] ? items[i] : sot_unbound));
    return list;
}

static PyObject *native_runs(PyObject *module, PyObject *unused)
{
    return PyLong_FromLongLong(sot_native_runs);
}

static PyObject *fault_policy(PyObject *module, PyObject *unused)
{
    return PyLong_FromLong(sot_fault_policy(~0));
}

static PyObject *set_thread_count(PyObject *module, PyObject *args)
{
    return PyArg_ParseTuple(args, "i", &sot_thread_count) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *trim_memory(PyObject *module, PyObject *unused)
{
    sot_memory_trim();
    Py_RETURN_NONE;
}

static PyObject *keep_failure(PyObject *module, PyObject *args)
{
    PyObject *error;
    if (!PyArg_ParseTuple(args, "O!", PyExc_BaseException, &error))
        return NULL;
    sot_keep_failure(Py_NewRef(error));
    Py_RETURN_NONE;
}

/* Lets the executor read a value exactly as its guard will. */
static PyObject *load(PyObject *module, PyObject *args)
{
    GuardStep step;
    PyObject *subject;
    return PyArg_ParseTuple(args, "iOO", &step.kind, &step.object, &subject) ? sot_load(&step, subject) : NULL;
}

static PyObject *field(PyObject *module, PyObject *args)
{
    PyObject *owner, *name;
    return PyArg_ParseTuple(args, "OU", &owner, &name) ? sot_load_field(owner, name) : NULL;
}

static PyObject *is_writeable(PyObject *module, PyObject *args)
{
    PyArrayObject *array;
    return PyArg_ParseTuple(args, "O!", &PyArray_Type, &array) ? PyBool_FromLong(sot_is_writeable(array)) : NULL;
}

/* The addresses of a ufunc's loop for `ufunc.types[index]` and of the loop's data. */
static PyObject *inner_loop(PyObject *module, PyObject *args)
{
    PyUFuncObject *ufunc;
    int index;
    if (!PyArg_ParseTuple(args, "Oi", &ufunc, &index))
        return NULL;
    if (strcmp(Py_TYPE(ufunc)->tp_name, "numpy.ufunc") || index < 0 || index >= ufunc->ntypes)
        return PyErr_Format(PyExc_ValueError, "%R has no loop %d", ufunc, index);
    return Py_BuildValue("NN", PyLong_FromVoidPtr(ufunc->functions ? ufunc->functions[index] : NULL),
                         PyLong_FromVoidPtr(ufunc->data ? ufunc->data[index] : NULL));
}

/* The addresses of a dtype's argmax and argmin. */
static PyObject *search_loops(PyObject *module, PyObject *args)
{
    PyArray_Descr *dtype;
    if (!PyArg_ParseTuple(args, "O!", &PyArrayDescr_Type, &dtype))
        return NULL;
    PyArray_ArrFuncs *loops = PyDataType_GetArrFuncs(dtype);
    return Py_BuildValue("{sNsN}", "argmax", PyLong_FromVoidPtr(loops->argmax), "argmin",
                         PyLong_FromVoidPtr(loops->argmin));
}

static PyMethodDef functions[] = {
    {"native_runs", native_runs, METH_NOARGS},
    {"fault_policy", fault_policy, METH_NOARGS},
    {"set_thread_count", set_thread_count, METH_VARARGS},
    {"trim_memory", trim_memory, METH_NOARGS},
    {"keep_failure", keep_failure, METH_VARARGS},
    {"load", load, METH_VARARGS},
    {"field", field, METH_VARARGS},
    {"is_writeable", is_writeable, METH_VARARGS},
    {"inner_loop", inner_loop, METH_VARARGS},
    {"search_loops", search_loops, METH_VARARGS},
    {NULL},
};

typedef struct {
    const char *name;
    uintptr_t value;
} Named;

static int add_table(PyObject *module, const char *name, const Named *rows)
{
    PyObject *table = PyDict_New();
    int status = table ? PyModule_AddObjectRef(module, name, table) : -1;
    for (; status == 0 && rows->name; rows++) {
        PyObject *value = PyLong_FromSize_t(rows->value);
        status = value ? PyDict_SetItemString(table, rows->name, value) : -1;
        Py_XDECREF(value);
    }
    Py_XDECREF(table);
    return status;
}

#define SYMBOL(name) {#name, (uintptr_t)name}

static int fill(PyObject *module)
{
    const Named symbols[] = {
        SYMBOL(sot_allocate), SYMBOL(sot_retain), SYMBOL(sot_release), SYMBOL(sot_leave), SYMBOL(sot_call),
        SYMBOL(sot_legacy_normals), SYMBOL(sot_legacy_exponentials), SYMBOL(sot_lock_stream),
        SYMBOL(sot_unlock_stream), SYMBOL(sot_field), SYMBOL(sot_box), SYMBOL(sot_append), SYMBOL(sot_set_item),
        SYMBOL(sot_set_attribute),
        SYMBOL(sot_item), SYMBOL(sot_keep), SYMBOL(sot_conforms), SYMBOL(sot_poll), SYMBOL(sot_take_faults),
        SYMBOL(sot_serve_signals),
        SYMBOL(sot_scalar_fault), SYMBOL(sot_nest_fault), SYMBOL(sot_inner_loop), SYMBOL(sot_spread),
        SYMBOL(sot_run_task), SYMBOL(sot_copy_strided), SYMBOL(PyLong_AsLongLong),
        {"sot_true", (uintptr_t)Py_True}, {NULL},
    };
    const Named offsets[] = {
        {"data", offsetof(PyArrayObject_fields, data)},
        {"shape", offsetof(PyArrayObject_fields, dimensions)},
        {"strides", offsetof(PyArrayObject_fields, strides)},
        {"number", offsetof(PyFloatObject, ob_fval)},
        {"length", offsetof(PyVarObject, ob_size)},
        {"holder.object", offsetof(Holder, object)},
        {"holder.size", offsetof(Holder, size)},
        {"holder.next", offsetof(Holder, next)},
        {"holder.elements", sizeof(Holder)},
        {NULL},
    };
    _Static_assert(offsetof(PyFloatObject, ob_fval) == offsetof(PyComplexObject, cval) &&
                       offsetof(PyFloatObject, ob_fval) == offsetof(PyCDoubleScalarObject, obval),
                   "every number but an int follows the object header");
    PyTypeObject *types[] = {&WrapperType, &PointType, &ContinuationType, &CursorType,
                             &GuardTreeType, &PlanType, &ProgramType, &FailureType};

    if (PyArray_ImportNumPyAPI() < 0 || sot_memory_init() || sot_faults_init() || sot_pool_init() || sot_hook_init())
        return -1;
    if (!(sot_unbound = PyObject_GetAttrString(module, "UNBOUND")) ||
        !(sot_miss = PyObject_CallNoArgs((PyObject *)&PyBaseObject_Type)))
        return -1;
    PyObject_GC_UnTrack(sot_unbound); /* Else `gc.get_objects()` would hand it to a variable, and so unbind that. */
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if (PyModule_AddType(module, types[i]) < 0)
            return -1;
    if (add_table(module, "SYMBOLS", symbols) || add_table(module, "OFFSETS", offsets) ||
        PyModule_AddStringConstant(module, "CALLER_NAME", CALLER_NAME))
        return -1;
    return PyModule_AddFunctions(module, functions) || PyModule_AddFunctions(module, sot_observing_functions) ? -1 : 0;
}

int sot_fill_module(uintptr_t module)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    int status = fill((PyObject *)module);
    if (status)
        PyErr_WriteUnraisable((PyObject *)module);
    PyGILState_Release(gil);
    return status;
}
