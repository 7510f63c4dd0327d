/* One compiled graph, and the services through which its code reaches Python objects. */
#include "sot.h"

/* The number of times that an exit is taken before the translator hears of it. */
#define FREQUENT 24
/* The number of runs that may save nothing before the program is given up. */
#define CREDIT 200

static PyObject *plan_at(Program *program, int64_t index)
{
    return PyTuple_GET_ITEM(program->plans, index);
}

static PyObject *leave(Run *run, Program *program, int64_t plan, PyObject **registers, const int64_t *record)
{
    sot_native_runs += program->code != NULL;
    bool is_frequent = ++program->taken[plan] == FREQUENT || (run && run->is_misjudged);
    PyObject *outcome = sot_follow_plan(run, plan_at(program, plan), registers, record);
    if (UNLIKELY(is_frequent) && outcome && program->on_frequent_exit) {
        PyObject *handler = PyDict_GetItem(program->on_frequent_exit, plan_at(program, plan));
        PyObject *done = handler ? PyObject_CallOneArg(handler, (PyObject *)program) : Py_NewRef(Py_None);
        if (!done) /* A signal's handler ran in there. */
            sot_raise_later(sot_take_error());
        Py_XDECREF(done);
    }
    return outcome;
}

static bool settle(Program *program, int64_t saving)
{
    int64_t limit = CREDIT * program->toll;
    program->balance = Py_MIN(program->balance + Py_MIN(saving, 2 * limit) - program->toll, limit);
    if (LIKELY(program->balance >= -limit) || program->retired)
        return true;
    Watch previous = sot_watch(NULL, NULL);
    PyObject *done = PyObject_CallOneArg(program->on_loss, (PyObject *)program);
    sot_restore_watch(previous);
    Py_XDECREF(done);
    return done;
}

void sot_leave(Run *run, int64_t plan, const int64_t *record, int64_t saving)
{
    Program *program = run->program;
    sot_take_gil(run);
    run->is_leaving = true;
    if (!program->toll || settle(program, saving))
        run->outcome = leave(run, program, plan, run->registers, record);
}

/* Holds the result of a plan that calls a library function. After an error the run must exit: CPython
   repeats the call and raises it where the user expects, or, if it cannot be repeated, is handed the error. */
Holder *sot_call(Run *run, int64_t plan, const int64_t *record, int64_t is_unrepeatable)
{
    sot_take_gil(run);
    Watch previous = sot_watch(NULL, NULL);
    PyObject *call = plan_at(run->program, plan);
    PyObject *result = UNLIKELY(sot_timing) ? sot_timed_call(run, call, record)
                                            : sot_follow_plan(run, call, run->registers, record);
    if (UNLIKELY(!result) && is_unrepeatable)
        sot_keep_failure(sot_take_error());
    else if (UNLIKELY(!result)) {
        /* An error that does not recur came from a signal handler. */
        PyObject *error = sot_take_error(), *again = NULL;
        if (!PyErr_GivenExceptionMatches(error, PyExc_Exception) ||
            (again = sot_follow_plan(run, call, run->registers, record)))
            sot_raise_later(Py_NewRef(error));
        PyErr_Clear();
        Py_XDECREF(again);
        Py_DECREF(error);
    }
    sot_restore_watch(previous);
    return result ? sot_hold(run, result) : NULL;
}

/* Borrowed from a list or tuple; NULL if out of range. */
PyObject *sot_item(Run *run, PyObject *sequence, int64_t index)
{
    sot_take_gil(run);
    int64_t length = Py_SIZE(sequence);
    index += index < 0 ? length : 0;
    return 0 <= index && index < length ? PySequence_Fast_ITEMS(sequence)[index] : NULL;
}

Holder *sot_keep(Run *run, PyObject *object)
{
    sot_take_gil(run);
    return sot_hold(run, Py_NewRef(object));
}

/* `expected` indexes either a type or `(dtype, rank, writeable)`. */
int64_t sot_conforms(Run *run, PyObject *object, int64_t expected)
{
    PyObject *form = plan_at(run->program, expected);
    int overflow = 0;
    if (!object)
        return false;
    sot_take_gil(run);
    if (PyType_Check(form)) {
        if (PyLong_CheckExact(object))
            PyLong_AsLongLongAndOverflow(object, &overflow);
        return Py_IS_TYPE(object, (PyTypeObject *)form) && !overflow;
    }
    return sot_is_array(object, (PyArray_Descr *)PyTuple_GET_ITEM(form, 0), PyLong_AsLong(PyTuple_GET_ITEM(form, 1))) &&
           sot_is_writeable((PyArrayObject *)object) == (PyTuple_GET_ITEM(form, 2) == Py_True);
}

/* If set, a long run exits now and then, to exchange globals and attributes with other threads. */
bool sot_long_runs_pause;
#define POLLS_BEFORE_PAUSE 256

static bool handler_is_due(void)
{
    return (sot_signal_pending() || sot_error_is_due()) && sot_is_main_thread();
}

/* Long loops call this now and then. True means: exit, so that CPython can run a signal handler, or for a pause. */
int64_t sot_poll(Run *run)
{
    if (run->task)
        return sot_task_should_stop(run->task);
    sot_drop_gil(run);
    return handler_is_due() || (sot_long_runs_pause && ++run->polls > POLLS_BEFORE_PAUSE);
}

/* For a loop that cannot be resumed: runs the signal handlers here. True if one raised, which CPython will see. */
int64_t sot_serve_signals(Run *run)
{
    if (!sot_poll(run) || !(run->task || handler_is_due()))
        return false;
    sot_take_gil(run);
    Watch previous = sot_watch(NULL, NULL);
    bool has_failed = Py_MakePendingCalls() < 0 || PyErr_CheckSignals() < 0;
    if (has_failed)
        sot_raise_later(sot_take_error());
    sot_restore_watch(previous);
    return has_failed;
}

static PyObject *run_python(Program *program, PyObject **registers)
{
    Watch previous = sot_watch(NULL, NULL);
    PyObject *exit = PyObject_Vectorcall(program->function, registers, program->register_count, NULL);
    sot_restore_watch(previous);
    if (!exit || exit == Py_None) {
        Py_XDECREF(exit);
        return NULL;
    }
    PyObject **items = PySequence_Fast_ITEMS(exit);
    PyObject *outcome = leave(NULL, program, PyLong_AsLong(items[0]), items + 1, NULL);
    Py_DECREF(exit);
    return outcome;
}

/* Returns a result or a continuation. NULL without an error means that a precondition failed. */
PyObject *sot_run_program(Program *program, PyObject **registers)
{
    if (UNLIKELY(!program->code))
        return run_python(program, registers);
    Run run;
    sot_begin_run(&run, program, registers);
    program->code(&run, registers);
    if (run.live.next != &run.live || run.spare_count)
        sot_release_all(&run);
    Py_XDECREF(run.views);
    return run.outcome;
}

/* Program(address, function, plans, register_count, fault_sites, judge) */
static PyObject *construct(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    unsigned long long address;
    PyObject *function, *plans, *judge;
    Py_ssize_t register_count, sites;
    if (!PyArg_ParseTuple(args, "KOO!nnO", &address, &function, &PyTuple_Type, &plans, &register_count, &sites, &judge))
        return NULL;
    Program *self = (Program *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->code = (NativeCode)address;
    self->function = Py_NewRef(function);
    self->plans = Py_NewRef(plans);
    self->judge = Py_NewRef(judge);
    self->register_count = register_count;
    self->taken = PyMem_Calloc(PyTuple_GET_SIZE(plans) + 1, sizeof *self->taken);
    self->site_count = sites;
    self->reported = PyMem_Calloc(sites + 1, sizeof *self->reported);
    if (self->taken && self->reported)
        return (PyObject *)self;
    Py_DECREF(self);
    return PyErr_NoMemory();
}

static void destroy(Program *self)
{
    PyMem_Free(self->taken);
    PyMem_Free(self->reported);
    Py_DECREF(self->function);
    Py_DECREF(self->plans);
    Py_DECREF(self->judge);
    Py_XDECREF(self->on_frequent_exit);
    Py_XDECREF(self->on_loss);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject ProgramType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "sot.native.Program",
    .tp_basicsize = sizeof(Program),
    .tp_new = construct,
    .tp_dealloc = (destructor)destroy,
    .tp_members = (PyMemberDef[]){
        {"on_frequent_exit", T_OBJECT, offsetof(Program, on_frequent_exit)},
        {"on_loss", T_OBJECT, offsetof(Program, on_loss)},
        {"toll", T_LONGLONG, offsetof(Program, toll)},
        {"retired", T_BOOL, offsetof(Program, retired)},
        {NULL},
    },
};
