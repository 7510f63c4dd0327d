/* The callable that `symbolic_translate` returns: binds arguments and enters the guard tree. */
#include "sot.h"

#define CALLS_BEFORE_TWIN 256

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    PyObject *function;
    PyObject *translator;
    PyObject *code; /* What `start` belongs to: a function's code can be replaced. */
    Point *start;
    Py_ssize_t plain_calls;
    PyObject *twin; /* (variable, function), None if there is none, False if not worth it; see recursion.py. */
    PyObject *dict;
    PyObject *weak_references;
} Wrapper;

static Py_ssize_t find_keyword(PyCodeObject *code, PyObject *name)
{
    for (Py_ssize_t i = code->co_posonlyargcount; i < code->co_argcount + code->co_kwonlyargcount; i++) {
        PyObject *candidate = PyTuple_GET_ITEM(code->co_localsplusnames, i);
        if (candidate == name || PyUnicode_Compare(candidate, name) == 0)
            return i;
    }
    return -1;
}

/* Borrowed, or NULL. */
static PyObject *find_default(PyObject *function, PyCodeObject *code, Py_ssize_t index)
{
    PyObject *positional = PyFunction_GET_DEFAULTS(function), *named = PyFunction_GET_KW_DEFAULTS(function);
    if (index >= code->co_argcount)
        return named ? PyDict_GetItem(named, PyTuple_GET_ITEM(code->co_localsplusnames, index)) : NULL;
    Py_ssize_t position = positional ? index - code->co_argcount + PyTuple_GET_SIZE(positional) : -1;
    return position >= 0 ? PyTuple_GET_ITEM(positional, position) : NULL;
}

/* Fills the zeroed `slots` with new references. On failure CPython is left to word the error. */
static bool bind(PyObject *function, PyObject *const *args, Py_ssize_t given, PyObject *names, PyObject **slots)
{
    PyCodeObject *code = (PyCodeObject *)PyFunction_GET_CODE(function);
    Py_ssize_t named = code->co_argcount + code->co_kwonlyargcount, next = named;
    Py_ssize_t direct = Py_MIN(given, code->co_argcount);
    PyObject *other_keywords = NULL;
    for (Py_ssize_t i = 0; i < direct; i++)
        slots[i] = Py_NewRef(args[i]);
    if (code->co_flags & CO_VARARGS) {
        PyObject *rest = slots[next++] = PyTuple_New(given - direct);
        if (!rest)
            return false;
        for (Py_ssize_t i = direct; i < given; i++)
            PyTuple_SET_ITEM(rest, i - direct, Py_NewRef(args[i]));
    }
    else if (given > direct)
        return false;
    if (code->co_flags & CO_VARKEYWORDS && !(other_keywords = slots[next] = PyDict_New()))
        return false;

    for (Py_ssize_t i = 0; names && i < PyTuple_GET_SIZE(names); i++) {
        PyObject *name = PyTuple_GET_ITEM(names, i);
        Py_ssize_t index = find_keyword(code, name);
        if (index >= 0 && !slots[index])
            slots[index] = Py_NewRef(args[given + i]);
        else if (index >= 0 || !other_keywords || PyDict_SetItem(other_keywords, name, args[given + i]) < 0)
            return false;
    }
    for (Py_ssize_t i = direct; i < named; i++)
        if (!slots[i] && !(slots[i] = Py_XNewRef(find_default(function, code, i))))
            return false;
    return true;
}

static PyObject *bind_and_enter(Point *start, PyObject *function, PyObject *const *args, Py_ssize_t given,
                                PyObject *names, Py_ssize_t count)
{
    PyObject *slots[count + 1], *result = sot_miss;
    memset(slots, 0, sizeof slots);
    if (bind(function, args, given, names, slots))
        result = sot_enter(start, function, slots, count);
    else
        PyErr_Clear();
    for (Py_ssize_t i = 0; i < count; i++)
        Py_XDECREF(slots[i]);
    return result;
}

static bool find_twin(Wrapper *self, bool is_deep)
{
    PyObject *found = sot_tell((PyObject *)self->start, "find_twin", "(Oi)", self, is_deep);
    Py_XSETREF(self->twin, found);
    return found;
}

/* Borrowed. The twin of a function that calls itself, while its own name still stands for this wrapper. */
static PyObject *usable_twin(Wrapper *self)
{
    if (!self->twin || !PyTuple_Check(self->twin))
        return NULL;
    PyFunctionObject *function = (PyFunctionObject *)self->function;
    PyFunctionObject *twin = (PyFunctionObject *)PyTuple_GET_ITEM(self->twin, 1);
    PyObject *variable = PyTuple_GET_ITEM(self->twin, 0);
    PyObject *named = PyCell_Check(variable) ? PyCell_GET(variable) : PyDict_GetItem(function->func_globals, variable);
    bool holds = named == (PyObject *)self && twin->func_defaults == function->func_defaults &&
                 twin->func_kwdefaults == function->func_kwdefaults;
    return holds ? (PyObject *)twin : NULL;
}

static PyObject *call_plainly(Wrapper *self, Point *start, PyObject *const *args, size_t flags, PyObject *names)
{
    if (UNLIKELY(++self->plain_calls == CALLS_BEFORE_TWIN) && !self->twin && !find_twin(self, false))
        return NULL;
    PyObject *twin = usable_twin(self), *function = Py_NewRef(twin ? twin : self->function);
    PyObject *result = sot_call_watched(twin ? NULL : start, function, args, flags, names);
    Py_DECREF(function);
    return result;
}

static inline __attribute__((always_inline)) PyObject *enter(Wrapper *self, PyObject *const *args, size_t flags,
                                                             PyObject *names)
{
    PyObject *function = self->function, *result;
    bool is_deep = sot_nested_calls >= SHALLOW;
    if (UNLIKELY(is_deep) && (!self->twin || self->twin == Py_False) && !find_twin(self, true))
        return NULL;
    PyCodeObject *code = (PyCodeObject *)self->code;
    Point *start = (Point *)Py_NewRef(self->start);
    Py_ssize_t given = PyVectorcall_NARGS(flags), count = sot_parameter_count(code);
    if (UNLIKELY(is_deep) && usable_twin(self))
        result = sot_miss;
    else if (LIKELY(!names && given == count && count == code->co_argcount))
        result = sot_enter(start, function, args, count);
    else
        result = bind_and_enter(start, function, args, given, names, count);
    if (UNLIKELY(result == sot_miss))
        result = call_plainly(self, start, args, flags, names);
    Py_DECREF(start);
    return result;
}

/* The observer answers False for "run it plainly", None for "go on", or with a step that it wants to see end. */
static __attribute__((noinline)) PyObject *call_observed(Wrapper *self, PyObject *const *args, size_t flags,
                                                         PyObject *names)
{
    PyObject *step = sot_tell(sot_observer, "__call__", "(O)", self->function);
    if (!step)
        return NULL;
    PyObject *result = step == Py_False ? sot_call_watched(NULL, self->function, args, flags, names)
                                        : enter(self, args, flags, names);
    if (step != Py_False && step != Py_None) {
        PyObject *type, *error, *traceback;
        PyErr_Fetch(&type, &error, &traceback);
        PyObject *done = sot_tell(step, "end", "()");
        if (!done)
            Py_CLEAR(result);
        if (type)
            PyErr_Restore(type, error, traceback);
        Py_XDECREF(done);
    }
    Py_DECREF(step);
    return result;
}

static PyObject *call(Wrapper *self, PyObject *const *args, size_t flags, PyObject *names)
{
    PyObject *function = self->function;
    if (UNLIKELY(self->code != PyFunction_GET_CODE(function) || self->start->discarded)) {
        Point *start = sot_start_point(self->translator, function);
        if (!start)
            return NULL;
        Py_XSETREF(self->start, start);
        Py_CLEAR(self->twin);
        self->plain_calls = 0;
        Py_XSETREF(self->code, Py_NewRef(PyFunction_GET_CODE(function)));
    }
    return UNLIKELY(sot_observer) ? call_observed(self, args, flags, names) : enter(self, args, flags, names);
}

static PyObject *construct(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    PyObject *function, *translator;
    if (!PyArg_ParseTuple(args, "O!O", &PyFunction_Type, &function, &translator))
        return NULL;
    Wrapper *self = (Wrapper *)type->tp_alloc(type, 0);
    if (self) {
        self->call = (vectorcallfunc)call;
        self->function = Py_NewRef(function);
        self->translator = Py_NewRef(translator);
    }
    return (PyObject *)self;
}

static PyObject *as_method(PyObject *self, PyObject *instance, PyObject *owner)
{
    return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

/* Its own copy, as a function is. */
static PyObject *itself(PyObject *self, PyObject *unused)
{
    return Py_NewRef(self);
}

static PyObject *describe(Wrapper *self)
{
    return PyUnicode_FromFormat("<translated %R>", self->function);
}

static int traverse(Wrapper *self, visitproc visit, void *arg)
{
    Py_VISIT(self->function);
    Py_VISIT(self->translator);
    Py_VISIT(self->start);
    Py_VISIT(self->twin);
    Py_VISIT(self->dict);
    return 0;
}

static void destroy(Wrapper *self)
{
    PyObject_GC_UnTrack(self);
    PyObject_ClearWeakRefs((PyObject *)self);
    Py_XDECREF(self->function);
    Py_XDECREF(self->translator);
    Py_XDECREF(self->code);
    Py_XDECREF(self->start);
    Py_XDECREF(self->twin);
    Py_XDECREF(self->dict);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject WrapperType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "sot.native.Wrapper",
    .tp_basicsize = sizeof(Wrapper),
    .tp_flags = Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
    .tp_new = construct,
    .tp_dealloc = (destructor)destroy,
    .tp_traverse = (traverseproc)traverse,
    .tp_call = PyVectorcall_Call,
    .tp_vectorcall_offset = offsetof(Wrapper, call),
    .tp_descr_get = as_method,
    .tp_repr = (reprfunc)describe,
    .tp_dictoffset = offsetof(Wrapper, dict),
    .tp_weaklistoffset = offsetof(Wrapper, weak_references),
    .tp_getset = (PyGetSetDef[]){{"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict}, {NULL}},
    .tp_methods = (PyMethodDef[]){{"__copy__", itself, METH_NOARGS}, {"__deepcopy__", itself, METH_O}, {NULL}},
    .tp_members = (PyMemberDef[]){{"_function", T_OBJECT, offsetof(Wrapper, function), READONLY}, {NULL}},
};
