/* The PEP 523 hook. It is installed while some thread runs a stretch of a translated function in
   CPython, acts on those threads alone, and passes every other frame to its predecessor. */
#include "sot.h"

/* Frames without a native run that one stretch may start before the hook leaves it alone. */
#define PATIENCE 2000
/* Hooked calls recurse on the C stack. */
#define MAX_NESTING 48

static _Thread_local Watch watch;
static _Thread_local int nesting;
static int watching_threads;
static _PyFrameEvalFunction predecessor = _PyEval_EvalFrameDefault;
static bool in_chain;
static PyObject *starts_name, *add_start_name;

static PyObject *evaluate(PyThreadState *thread, struct _PyInterpreterFrame *frame, int throwing);

static void count_watchers(int change)
{
    PyInterpreterState *interpreter = PyInterpreterState_Get();
    _PyFrameEvalFunction current = _PyInterpreterState_GetEvalFrameFunc(interpreter);
    watching_threads += change;
    if (watching_threads && (!in_chain || current == _PyEval_EvalFrameDefault)) {
        predecessor = current;
        in_chain = true;
        _PyInterpreterState_SetEvalFrameFunc(interpreter, evaluate);
    }
    else if (!watching_threads && current == evaluate) {
        in_chain = false;
        _PyInterpreterState_SetEvalFrameFunc(interpreter, predecessor);
    }
}

void sot_restore_watch(Watch previous)
{
    int change = (previous.point != NULL) - (watch.point != NULL);
    watch = previous;
    if (change)
        count_watchers(change);
}

/* Offers the frames that start from now on to `point`'s translator, apart from the first one that
   runs `own_code`. NULL stops watching. */
Watch sot_watch(Point *point, PyObject *own_code)
{
    Watch previous = watch;
    bool worthwhile = point && point->patience > -PATIENCE && nesting < MAX_NESTING;
    sot_restore_watch((Watch){worthwhile ? point : NULL, own_code});
    return previous;
}

/* Returns a new reference to the point at which `function` starts, or NULL on error. */
Point *sot_start_point(PyObject *translator, PyObject *function)
{
    PyObject *starts = PyObject_GetAttr(translator, starts_name);
    PyObject *key = PyLong_FromVoidPtr(PyFunction_GET_CODE(function));
    PyObject *point = starts && key ? Py_XNewRef(PyDict_GetItemWithError(starts, key)) : NULL;
    Py_XDECREF(starts);
    Py_XDECREF(key);
    if (!point && !PyErr_Occurred()) {
        Watch previous = sot_watch(NULL, NULL);
        point = PyObject_CallMethodOneArg(translator, add_start_name, function);
        sot_restore_watch(previous);
    }
    return (Point *)point;
}

static PyObject *run_translated(Point *start, struct _PyInterpreterFrame *frame)
{
    Py_ssize_t count = sot_parameter_count(sot_frame_code(frame));
    PyObject *arguments[count + 1];
    for (Py_ssize_t i = 0; i < count; i++)
        arguments[i] = sot_frame_slot(frame, i);
    return sot_enter(start, sot_frame_function(frame), arguments, count);
}

static PyObject *evaluate(PyThreadState *thread, struct _PyInterpreterFrame *frame, int throwing)
{
    Point *watcher = watch.point;
    if (!watcher || throwing)
        return predecessor(thread, frame, throwing);
    PyCodeObject *code = sot_frame_code(frame);
    if ((PyObject *)code == watch.own_code) {
        watch.own_code = NULL;
        return predecessor(thread, frame, 0);
    }

    PyObject *function = sot_frame_function(frame), *result = sot_miss;
    int suspends = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR;
    int64_t runs_before = sot_native_runs;
    nesting++;
    if ((code->co_flags & (suspends | CO_OPTIMIZED)) == CO_OPTIMIZED && PyFunction_Check(function) &&
        PyFunction_GET_CODE(function) == (PyObject *)code) {
        Point *start = sot_start_point(watcher->translator, function);
        if (!start || start->tree || !start->closed)
            result = start ? run_translated(start, frame) : NULL;
        Py_XDECREF(start);
    }
    watcher->patience = sot_native_runs == runs_before ? watcher->patience - 1 : 0;

    if (result != sot_miss)
        result = sot_skip_frame(thread, frame, result);
    else if (watcher->patience <= -PATIENCE) {
        sot_watch(NULL, NULL);
        result = predecessor(thread, frame, 0);
    }
    else {
        Watch previous = sot_watch(watcher, NULL);
        result = predecessor(thread, frame, 0);
        if (watcher->patience > -PATIENCE)
            sot_restore_watch(previous);
    }
    nesting--;
    return result;
}

int sot_hook_init(void)
{
    starts_name = PyUnicode_InternFromString("starts");
    add_start_name = PyUnicode_InternFromString("add_start");
    return starts_name && add_start_name ? 0 : -1;
}
