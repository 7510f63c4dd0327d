/* The PEP 523 hook. It is installed while some thread runs a stretch of a translated function in
   CPython, acts on those threads alone, and passes every other frame to its predecessor. */
#include "sot.h"

#include <pthread.h>

/* Frames without a native run, its own included, that one stretch may start before
   the hook leaves it alone. */
#define PATIENCE 2000
/* Hooked calls recurse on the C stack. */
#define MAX_NESTING 48
#define STACK_MARGIN (256 << 10)
#define C_RECURSION_PER_CALL 2

int sot_nested_calls;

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
    bool worthwhile = point && point->patience > -PATIENCE && !point->hides_callees && nesting < MAX_NESTING &&
                      !sot_yields_to_tracer(point);
    sot_restore_watch((Watch){worthwhile ? point : NULL, own_code});
    return previous;
}

/* Calls a method of the compiler's, out of the hook's sight. */
PyObject *sot_tell(PyObject *receiver, const char *method, const char *tuple_format, ...)
{
    va_list values;
    va_start(values, tuple_format);
    PyObject *args = Py_VaBuildValue(tuple_format, values);
    va_end(values);
    Watch previous = sot_watch(NULL, NULL);
    PyObject *bound = args ? PyObject_GetAttrString(receiver, method) : NULL;
    PyObject *result = bound ? PyObject_Call(bound, args, NULL) : NULL;
    sot_restore_watch(previous);
    Py_XDECREF(bound);
    Py_XDECREF(args);
    return result;
}

static bool stack_is_low(void)
{
    static _Thread_local char *limit;
    if (!limit) {
#ifdef __APPLE__
        limit = (char *)pthread_get_stackaddr_np(pthread_self()) - pthread_get_stacksize_np(pthread_self());
#else
        pthread_attr_t attributes;
        size_t size;
        pthread_getattr_np(pthread_self(), &attributes);
        pthread_attr_getstack(&attributes, (void **)&limit, &size);
        pthread_attr_destroy(&attributes);
#endif
    }
    return (uintptr_t)((char *)__builtin_frame_address(0) - limit) < STACK_MARGIN;
}

/* Runs a Python function for `point`, which may be NULL to leave its callees alone. */
PyObject *sot_call_watched(Point *point, PyObject *function, PyObject *const *args, size_t flags, PyObject *names)
{
    bool is_deep = sot_nested_calls >= SHALLOW;
    if (is_deep && stack_is_low())
        return PyErr_Format(PyExc_RecursionError, "maximum recursion depth exceeded");
    Watch previous = sot_watch(is_deep ? NULL : point, PyFunction_GET_CODE(function));
    if (point)
        point->patience--;
    sot_nested_calls++;
    if (is_deep)
        sot_lend_c_recursion(C_RECURSION_PER_CALL);
    PyObject *result = PyObject_Vectorcall(function, args, flags, names);
    if (is_deep)
        sot_lend_c_recursion(-C_RECURSION_PER_CALL);
    sot_nested_calls--;
    sot_restore_watch(previous);
    return result;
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
    if (!watcher || throwing || thread->tracing || sot_yields_to_tracer(watcher))
        return predecessor(thread, frame, throwing);
    PyCodeObject *code = sot_frame_code(frame);
    if ((PyObject *)code == watch.own_code) {
        watch.own_code = NULL;
        return predecessor(thread, frame, 0);
    }

    PyObject *function = sot_frame_function(frame), *result = sot_miss;
    int suspends = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR;
    int64_t runs_before = sot_native_runs;
    Point *start = NULL;
    nesting++;
    if ((code->co_flags & (suspends | CO_OPTIMIZED)) == CO_OPTIMIZED && PyFunction_Check(function) &&
        PyFunction_GET_CODE(function) == (PyObject *)code) {
        start = sot_start_point(watcher->translator, function);
        if (!start || start->tree || !start->closed)
            result = start ? run_translated(start, frame) : NULL;
    }
    watcher->helped_callees |= sot_native_runs != runs_before;
    bool is_promising = sot_native_runs != runs_before || watcher->is_tireless || (start && start->is_tireless);
    watcher->patience = is_promising ? 0 : watcher->patience - 1;

    if (result != sot_miss)
        result = sot_skip_frame(thread, frame, result);
    else if (watcher->patience <= -PATIENCE) {
        sot_watch(NULL, NULL);
        result = predecessor(thread, frame, 0);
    }
    else {
        /* Below a tireless point, each function that has been judged spends patience of its own. */
        bool is_own = start && (start->hides_callees || (watcher->is_tireless && !start->is_tireless));
        Watch previous = sot_watch(is_own ? start : watcher, NULL);
        result = predecessor(thread, frame, 0);
        if (watcher->patience > -PATIENCE)
            sot_restore_watch(previous);
    }
    Py_XDECREF(start);
    nesting--;
    return result;
}

int sot_hook_init(void)
{
    starts_name = PyUnicode_InternFromString("starts");
    add_start_name = PyUnicode_InternFromString("add_start");
    return starts_name && add_start_name ? 0 : -1;
}
