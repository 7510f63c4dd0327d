/* Passes one frame back and forth between native code and CPython, without recursion.

   Resume code talks to this file through unary operators, whose bytecode is the same everywhere:
     -continuation   moves the saved variables and stack into the running frame
     ~continuation   finishes an inlined callee and gives its result
     ~point          saves the running frame as a continuation, which the resume code returns */
#include "sot.h"

/* A stop that hands the frame straight back this often is removed. */
#define MISSES_IN_A_ROW 100

typedef struct {
    PyObject_VAR_HEAD
    Point *point;
    PyObject *function;
    bool interpret; /* CPython takes the first step, instead of the guard tree. */
    PyObject *slots[1];
} Continuation;

/* Steals `function`, which may be NULL. */
static Continuation *new_continuation(Point *point, PyObject *function, bool interpret, Py_ssize_t count)
{
    Continuation *self = PyObject_NewVar(Continuation, &ContinuationType, count);
    if (!self) {
        Py_XDECREF(function);
        return NULL;
    }
    self->point = (Point *)Py_NewRef(point);
    self->function = function;
    self->interpret = interpret;
    return self;
}

static Continuation *save(Point *point, PyObject *function, bool interpret, PyObject *const *slots,
                          Py_ssize_t count)
{
    Continuation *self = new_continuation(point, Py_NewRef(function), interpret, count);
    for (Py_ssize_t i = 0; self && i < count; i++)
        self->slots[i] = Py_NewRef(slots[i]);
    return self;
}

/* Runs the entry whose guards hold, translating one if need be. Gives sot_miss for "use CPython". */
static PyObject *run_compiled(Point *point, PyObject *function, PyObject *const *slots, Py_ssize_t count)
{
    for (bool translated = false;; translated = true) {
        PyObject *outcome = point->tree ? sot_dispatch(point->tree, function, slots, count) : NULL;
        if (LIKELY(outcome) || PyErr_Occurred())
            return outcome;
        if (point->closed || translated)
            return sot_miss;
        PyObject *values = sot_list_of(slots, count);
        if (!values)
            return NULL;
        PyObject *done = sot_tell((PyObject *)point, "translate", "(OO)", function, values);
        /* The compiler's garbage must not keep the program's objects alive. */
        PyList_SetSlice(values, 0, count, NULL);
        Py_DECREF(values);
        if (!done)
            return NULL;
        Py_DECREF(done);
    }
}

/* Borrowed. */
static PyObject *resume_code(Point *point)
{
    if (UNLIKELY(!point->resume_code)) {
        PyObject *code = sot_tell((PyObject *)point, "build_resume_code", "()");
        Py_XSETREF(point->resume_code, code);
    }
    return point->resume_code;
}

static PyObject *resume_function(Point *point, PyObject *original)
{
    PyObject *code = resume_code(point), *cached = point->resume_function;
    PyObject *globals = PyFunction_GET_GLOBALS(original);
    /* Past the start, the cells are among the slots. */
    PyObject *closure = point->is_start ? PyFunction_GET_CLOSURE(original) : NULL;
    if (!code)
        return NULL;
    if (cached && !closure && PyFunction_GET_CODE(cached) == code && PyFunction_GET_GLOBALS(cached) == globals)
        return Py_NewRef(cached);
    PyObject *function = PyFunction_New(code, globals);
    if (function && closure)
        PyFunction_SetClosure(function, closure);
    else if (function)
        Py_XSETREF(point->resume_function, Py_NewRef(function));
    return function;
}

static PyObject *interpret(Continuation *state)
{
    PyObject *function = resume_function(state->point, state->function);
    if (!function)
        return NULL;
    PyObject *outcome = sot_call_watched(state->point, function, (PyObject **)&state, 1, NULL);
    Py_DECREF(function);
    if (outcome && Py_IS_TYPE(outcome, &ContinuationType))
        ((Continuation *)outcome)->function = Py_NewRef(state->function);
    return outcome;
}

static PyObject *re_enter(Continuation *state)
{
    Point *point = state->point;
    PyObject *outcome = run_compiled(point, state->function, state->slots, Py_SIZE(state));
    point->misses = outcome == sot_miss ? point->misses + 1 : 0;
    if (UNLIKELY(point->misses == MISSES_IN_A_ROW)) {
        PyObject *done = sot_tell((PyObject *)point, "drop_stop", "()");
        point->misses = 0;
        if (!done)
            return NULL;
        Py_DECREF(done);
    }
    return outcome;
}

/* Steals `outcome`, and follows continuations until the frame returns or raises. */
static PyObject *finish(PyObject *outcome)
{
    while (outcome && Py_IS_TYPE(outcome, &ContinuationType)) {
        Continuation *state = (Continuation *)outcome;
        outcome = state->interpret || sot_yields_to_tracer(state->point) ? sot_miss : re_enter(state);
        if (outcome == sot_miss)
            outcome = interpret(state);
        Py_DECREF(state);
    }
    return outcome;
}

/* Borrows its arguments. Gives sot_miss when the caller should run the plain function. */
PyObject *sot_enter(Point *start, PyObject *function, PyObject *const *slots, Py_ssize_t count)
{
    if (sot_yields_to_tracer(start))
        return sot_miss;
    sot_call_number++;
    PyObject *outcome = run_compiled(start, function, slots, count);
    if (UNLIKELY(outcome == sot_miss)) {
        PyObject *code = resume_code(start);
        if (!code || code == Py_None)
            return code ? sot_miss : NULL;
        outcome = (PyObject *)save(start, function, true, slots, count);
    }
    return finish(outcome);
}

static PyObject *restore_frame(Continuation *self)
{
    struct _PyInterpreterFrame *frame = sot_current_frame();
    Py_ssize_t variables = sot_frame_code(frame)->co_nlocalsplus, depth = self->point->stack_depth;
    Py_ssize_t saved_variables = Py_SIZE(self) - depth;
    sot_set_frame_slot(frame, 0, NULL);
    for (Py_ssize_t i = 0; i < Py_SIZE(self); i++) {
        PyObject *value = self->slots[i];
        self->slots[i] = NULL;
        if (value == sot_unbound)
            Py_CLEAR(value);
        sot_set_frame_slot(frame, i < saved_variables ? i : variables + i - saved_variables, value);
    }
    Py_RETURN_NONE;
}

static PyObject *finish_callee(PyObject *self)
{
    return finish(Py_NewRef(self));
}

static PyObject *suspend_frame(Point *point)
{
    struct _PyInterpreterFrame *frame = sot_current_frame();
    Py_ssize_t count = sot_frame_code(frame)->co_nlocalsplus + point->stack_depth;
    Continuation *self = new_continuation(point, NULL, false, count);
    for (Py_ssize_t i = 0; self && i < count; i++) {
        PyObject *value = sot_frame_slot(frame, i);
        self->slots[i] = Py_NewRef(value ? value : sot_unbound);
    }
    return (PyObject *)self;
}

/* Continuation(point, interpret, function, *slots) */
static PyObject *construct_continuation(PyObject *type, PyObject *const *args, size_t flags, PyObject *names)
{
    Py_ssize_t count = PyVectorcall_NARGS(flags);
    if (count < 3 || !PyObject_TypeCheck(args[0], &PointType) || !PyFunction_Check(args[2]))
        return PyErr_Format(PyExc_TypeError, "expected a point, a flag, a function and its slots");
    return (PyObject *)save((Point *)args[0], args[2], args[1] == Py_True, args + 3, count - 3);
}

static PyObject *list_slots(Continuation *self, PyObject *unused)
{
    return sot_list_of(self->slots, Py_SIZE(self));
}

static void free_continuation(Continuation *self)
{
    for (Py_ssize_t i = 0; i < Py_SIZE(self); i++)
        Py_XDECREF(self->slots[i]);
    Py_XDECREF(self->function);
    Py_DECREF(self->point);
    PyObject_Free(self);
}

PyTypeObject ContinuationType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "sot.native.Continuation",
    .tp_basicsize = offsetof(Continuation, slots),
    .tp_itemsize = sizeof(PyObject *),
    .tp_dealloc = (destructor)free_continuation,
    .tp_as_number = &(PyNumberMethods){.nb_negative = (unaryfunc)restore_frame, .nb_invert = finish_callee},
    .tp_vectorcall = construct_continuation,
    .tp_methods = (PyMethodDef[]){{"slots", (PyCFunction)list_slots, METH_NOARGS}, {NULL}},
};

static void free_point(Point *self)
{
    Py_XDECREF(self->tree);
    Py_XDECREF(self->translator);
    Py_XDECREF(self->resume_code);
    Py_XDECREF(self->resume_function);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject PointType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "sot.native.Point",
    .tp_basicsize = sizeof(Point),
    .tp_flags = Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = (destructor)free_point,
    .tp_as_number = &(PyNumberMethods){.nb_invert = (unaryfunc)suspend_frame},
    .tp_members = (PyMemberDef[]){
        {"tree", T_OBJECT, offsetof(Point, tree)},
        {"translator", T_OBJECT, offsetof(Point, translator)},
        {"resume_code", T_OBJECT, offsetof(Point, resume_code)},
        {"stack_depth", T_PYSSIZET, offsetof(Point, stack_depth)},
        {"helped_callees", T_BOOL, offsetof(Point, helped_callees)},
        {"is_start", T_BOOL, offsetof(Point, is_start)},
        {"closed", T_BOOL, offsetof(Point, closed)},
        {"discarded", T_BOOL, offsetof(Point, discarded)},
        {"is_tireless", T_BOOL, offsetof(Point, is_tireless)},
        {"hides_callees", T_BOOL, offsetof(Point, hides_callees)},
        {"ignores_tracers", T_BOOL, offsetof(Point, ignores_tracers)},
        {NULL},
    },
};
