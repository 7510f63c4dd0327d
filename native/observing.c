/* What reports need from a running call: where its time goes, and which graphs it runs. While nobody asks, the
   rest of the runtime only tests `sot_timing` and `sot_observer`. */
#include "sot.h"

#include <time.h>

int sot_timing;
PyObject *sot_observer;
static PyObject *run_listener;

static _Thread_local struct {
    int phase;
    int64_t since, nanoseconds[PHASES], counts[PHASES];
} clock_of_thread;

/* Returns the phase that ends. */
static int switch_phase(int phase)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    int64_t now = time.tv_sec * 1000000000LL + time.tv_nsec;
    int previous = clock_of_thread.phase;
    clock_of_thread.nanoseconds[previous] += now - clock_of_thread.since;
    clock_of_thread.since = now;
    clock_of_thread.phase = phase;
    return previous;
}

PyObject *sot_timed_call(Run *run, PyObject *plan, const int64_t *record)
{
    int previous = switch_phase(IN_LIBRARY);
    clock_of_thread.counts[IN_LIBRARY]++;
    PyObject *result = sot_follow_plan(run, plan, run->registers, record);
    switch_phase(previous);
    return result;
}

PyObject *sot_timed_run(Program *program, PyObject **registers, Py_ssize_t count)
{
    int phase = program->code ? IN_NATIVE_CODE : IN_LIBRARY, previous = switch_phase(phase);
    PyObject *outcome = sot_run_program(program, registers);
    switch_phase(previous);
    clock_of_thread.counts[phase] += outcome != NULL;
    if (outcome && run_listener) {
        PyObject *listener = Py_NewRef(run_listener);
        PyObject *done = sot_tell(listener, "__call__", "(ONO)", program, sot_list_of(registers, count), outcome);
        Py_DECREF(listener);
        if (!done)
            Py_CLEAR(outcome);
        Py_XDECREF(done);
    }
    return outcome;
}

static PyObject *enter_phase(PyObject *module, PyObject *args)
{
    int phase;
    if (!PyArg_ParseTuple(args, "i", &phase))
        return NULL;
    if (phase < 0 || phase >= PHASES)
        return PyErr_Format(PyExc_ValueError, "there is no phase %d", phase);
    return PyLong_FromLong(switch_phase(phase));
}

/* This thread's nanoseconds in each phase, then its native runs and library calls. Only differences have a meaning. */
static PyObject *read_clock(PyObject *module, PyObject *unused)
{
    switch_phase(clock_of_thread.phase);
    const int64_t *times = clock_of_thread.nanoseconds, *counts = clock_of_thread.counts;
    return Py_BuildValue("LLLLLL", times[IN_NATIVE_CODE], times[IN_LIBRARY], times[IN_PYTHON], times[IN_COMPILER],
                         counts[IN_NATIVE_CODE], counts[IN_LIBRARY]);
}

static PyObject *count_timers(PyObject *module, PyObject *args)
{
    int change;
    if (!PyArg_ParseTuple(args, "i", &change))
        return NULL;
    sot_timing += change;
    Py_RETURN_NONE;
}

static PyObject *set_observers(PyObject *module, PyObject *args)
{
    PyObject *of_steps, *of_runs;
    if (!PyArg_ParseTuple(args, "OO", &of_steps, &of_runs))
        return NULL;
    Py_XSETREF(sot_observer, of_steps == Py_None ? NULL : Py_NewRef(of_steps));
    Py_XSETREF(run_listener, of_runs == Py_None ? NULL : Py_NewRef(of_runs));
    Py_RETURN_NONE;
}

static PyObject *times_taken(PyObject *module, PyObject *args)
{
    Program *program;
    PyObject *plan;
    if (!PyArg_ParseTuple(args, "O!O", &ProgramType, &program, &plan))
        return NULL;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(program->plans); i++)
        if (PyTuple_GET_ITEM(program->plans, i) == plan)
            return PyLong_FromLongLong(program->taken[i]);
    return PyLong_FromLong(0);
}

/* call_watched(point or None, function, args, kwargs) */
static PyObject *call_watched(PyObject *module, PyObject *given)
{
    PyObject *point, *function, *args, *kwargs;
    if (!PyArg_ParseTuple(given, "OOO!O!", &point, &function, &PyTuple_Type, &args, &PyDict_Type, &kwargs))
        return NULL;
    Watch previous = sot_watch(PyObject_TypeCheck(point, &PointType) ? (Point *)point : NULL, NULL);
    PyObject *result = PyObject_Call(function, args, kwargs);
    sot_restore_watch(previous);
    return result;
}

static PyObject *pause_long_runs(PyObject *module, PyObject *unused)
{
    sot_long_runs_pause = true;
    Py_RETURN_NONE;
}

PyMethodDef sot_observing_functions[] = {
    {"enter_phase", enter_phase, METH_VARARGS},
    {"read_clock", read_clock, METH_NOARGS},
    {"count_timers", count_timers, METH_VARARGS},
    {"set_observers", set_observers, METH_VARARGS},
    {"times_taken", times_taken, METH_VARARGS},
    {"call_watched", call_watched, METH_VARARGS},
    {"pause_long_runs", pause_long_runs, METH_NOARGS},
    {NULL},
};
