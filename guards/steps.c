#include "steps.h"

#define ANY INT64_MIN

static PyObject *or_unbound(PyObject *borrowed)
{
    return Py_NewRef(borrowed ? borrowed : sot_unbound);
}

static PyObject *load_global(PyObject *function, PyObject *name)
{
    PyObject *value = PyDict_GetItemWithError(PyFunction_GET_GLOBALS(function), name);
    return or_unbound(value ? value : PyDict_GetItem(((PyFunctionObject *)function)->func_builtins, name));
}

/* What the object itself holds under `name`: a field or an entry of its dict, never a computed value. */
static PyObject *load_attribute(PyObject *owner, PyObject *name)
{
    if (PyModule_CheckExact(owner))
        return or_unbound(PyDict_GetItemWithError(PyModule_GetDict(owner), name));
    PyObject *inherited = _PyType_Lookup(Py_TYPE(owner), name), *value;
    descrgetfunc get = inherited ? Py_TYPE(inherited)->tp_descr_get : NULL;
    if (get && (Py_IS_TYPE(inherited, &PyMemberDescr_Type) || Py_IS_TYPE(inherited, &PyGetSetDescr_Type)))
        value = get(inherited, owner, (PyObject *)Py_TYPE(owner));
    else if (get) {
        PyObject *dict = Py_TYPE(owner)->tp_dictoffset || PyType_HasFeature(Py_TYPE(owner), Py_TPFLAGS_MANAGED_DICT)
                             ? PyObject_GenericGetDict(owner, NULL)
                             : NULL;
        value = Py_XNewRef(dict ? PyDict_GetItemWithError(dict, name) : NULL);
        Py_XDECREF(dict);
    }
    else
        value = PyObject_GenericGetAttr(owner, name);
    if (value)
        return value;
    PyErr_Clear();
    return Py_NewRef(sot_unbound);
}

static PyObject *load_item(PyObject *container, PyObject *key)
{
    if (PyDict_Check(container))
        return or_unbound(PyDict_GetItem(container, key));
    if (!PyTuple_Check(container) && !PyList_Check(container))
        return Py_NewRef(sot_unbound);
    Py_ssize_t index = PyLong_AsSsize_t(key), length = Py_SIZE(container);
    index += index < 0 ? length : 0;
    return or_unbound(0 <= index && index < length ? PySequence_Fast_ITEMS(container)[index] : NULL);
}

PyObject *sot_load(const GuardStep *step, PyObject *subject)
{
    switch (step->kind) {
    case LOAD_CONSTANT:
        return Py_NewRef(step->object);
    case LOAD_GLOBAL:
        return load_global(subject, step->object);
    case LOAD_ATTRIBUTE:
        return load_attribute(subject, step->object);
    case LOAD_CLASS_ATTRIBUTE:
        return or_unbound(_PyType_Lookup((PyTypeObject *)subject, step->object));
    case LOAD_ITEM:
        return load_item(subject, step->object);
    case LOAD_CELL:
        return or_unbound(PyCell_Check(subject) ? PyCell_GET(subject) : NULL);
    default: {
        PyObject *closure = PyFunction_GET_CLOSURE(subject);
        return closure ? load_item(closure, step->object) : Py_NewRef(sot_unbound);
    }
    }
}

bool sot_is_array(PyObject *object, PyArray_Descr *dtype, int rank)
{
    if (!PyArray_CheckExact(object))
        return false;
    PyArrayObject *array = (PyArrayObject *)object;
    PyArray_Descr *actual = PyArray_DESCR(array);
    return PyArray_NDIM(array) == rank && PyArray_ISALIGNED(array) &&
           (actual == dtype || (actual->type_num == dtype->type_num && PyArray_ISNOTSWAPPED(array) &&
                                !PyDataType_METADATA(actual)));
}

/* numbers: register, writeable, smallest and largest free size, then the shape and the strides. */
static bool has_layout(const GuardStep *step, PyObject *subject)
{
    const int64_t *numbers = step->numbers, *shape = numbers + 4;
    int rank = (step->count - 4) / 2;
    PyArrayObject *array = (PyArrayObject *)subject;
    if (!sot_is_array(subject, (PyArray_Descr *)step->object, rank) || sot_is_writeable(array) != numbers[1])
        return false;
    for (int axis = 0; axis < rank; axis++) {
        int64_t size = PyArray_DIM(array, axis), stride = shape[rank + axis];
        if (shape[axis] == ANY ? size < numbers[2] || size > numbers[3] : size != shape[axis])
            return false;
        if (stride != ANY && stride != PyArray_STRIDE(array, axis))
            return false;
    }
    return true;
}

static void find_bounds(PyArrayObject *array, char **low, char **high)
{
    *low = PyArray_BYTES(array);
    *high = *low + PyArray_ITEMSIZE(array);
    for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
        npy_intp reach = (PyArray_DIM(array, axis) - 1) * PyArray_STRIDE(array, axis);
        if (PyArray_DIM(array, axis) == 0) {
            *high = *low = NULL;
            return;
        }
        *(reach < 0 ? low : high) += reach;
    }
}

/* numbers: how many arrays are written, their registers, then the registers of those only read. */
static bool are_disjoint(const GuardStep *step, PyObject **registers)
{
    char *low[step->count], *high[step->count];
    for (int i = 1; i < step->count; i++) {
        find_bounds((PyArrayObject *)registers[step->numbers[i]], low + i, high + i);
        for (int j = 1; j < i && j <= step->numbers[0]; j++)
            if (low[i] < high[j] && low[j] < high[i])
                return false;
    }
    return true;
}

static bool equals(PyObject *subject, PyObject *expected)
{
    return subject == expected ||
           (Py_IS_TYPE(subject, Py_TYPE(expected)) && PyObject_RichCompareBool(subject, expected, Py_EQ) == 1);
}

static bool has_keys(PyObject *dict, PyObject *keys)
{
    Py_ssize_t position = 0, index = 0;
    PyObject *key;
    if (PyDict_GET_SIZE(dict) != PyTuple_GET_SIZE(keys))
        return false;
    while (PyDict_Next(dict, &position, &key, NULL))
        if (!equals(key, PyTuple_GET_ITEM(keys, index++)))
            return false;
    return true;
}

static bool in_range(PyObject *subject, int64_t lowest, int64_t highest)
{
    int overflow;
    if (!PyLong_CheckExact(subject))
        return false;
    int64_t value = PyLong_AsLongLongAndOverflow(subject, &overflow);
    return !overflow && lowest <= value && value <= highest;
}

bool sot_check(const GuardStep *step, PyObject **registers)
{
    const int64_t *numbers = step->numbers;
    switch (step->kind) {
    case HAS_TYPE:
        return Py_IS_TYPE(registers[numbers[0]], (PyTypeObject *)step->object);
    case IS_OBJECT:
        return (registers[numbers[0]] == step->object) == numbers[1];
    case EQUALS:
        return equals(registers[numbers[0]], step->object);
    case IN_RANGE:
        return in_range(registers[numbers[0]], numbers[1], numbers[2]) == numbers[3];
    case HAS_LENGTH:
        return PyObject_Size(registers[numbers[0]]) == numbers[1];
    case HAS_KEYS:
        return has_keys(registers[numbers[0]], step->object);
    case IS_ARRAY:
        return has_layout(step, registers[numbers[0]]);
    case ARE_SAME:
        return (registers[numbers[0]] == registers[numbers[1]]) == numbers[2];
    case ARE_DISJOINT:
        return are_disjoint(step, registers);
    default:
        return sot_fault_policy(numbers[0]) == numbers[1];
    }
}
