/* The only file that knows the interpreter's private structures. */
#define Py_BUILD_CORE_MODULE
#include "sot.h"

#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#else
#include <internal/pycore_frame.h>
#endif
#include <internal/pycore_runtime.h>

PyCodeObject *sot_frame_code(_PyInterpreterFrame *frame)
{
#if PY_VERSION_HEX >= 0x030D0000
    return _PyFrame_GetCode(frame);
#else
    return frame->f_code;
#endif
}

/* Borrowed. */
PyObject *sot_frame_function(_PyInterpreterFrame *frame)
{
#if PY_VERSION_HEX >= 0x030E0000
    return PyStackRef_AsPyObjectBorrow(frame->f_funcobj);
#elif PY_VERSION_HEX >= 0x030C0000
    return frame->f_funcobj;
#else
    return (PyObject *)frame->f_func;
#endif
}

/* Borrowed, or NULL. The value stack follows the variables. */
PyObject *sot_frame_slot(_PyInterpreterFrame *frame, Py_ssize_t index)
{
#if PY_VERSION_HEX >= 0x030E0000
    _PyStackRef slot = frame->localsplus[index];
    return PyStackRef_IsNull(slot) ? NULL : PyStackRef_AsPyObjectBorrow(slot);
#else
    return frame->localsplus[index];
#endif
}

/* Steals `value`, which may be NULL. */
void sot_set_frame_slot(_PyInterpreterFrame *frame, Py_ssize_t index, PyObject *value)
{
#if PY_VERSION_HEX >= 0x030E0000
    _PyStackRef old = frame->localsplus[index];
    frame->localsplus[index] = value ? PyStackRef_FromPyObjectSteal(value) : PyStackRef_NULL;
    PyStackRef_XCLOSE(old);
#else
    Py_XSETREF(frame->localsplus[index], value);
#endif
}

_PyInterpreterFrame *sot_current_frame(void)
{
#if PY_VERSION_HEX >= 0x030D0000
    return PyThreadState_Get()->current_frame;
#else
    return PyThreadState_Get()->cframe->current_frame;
#endif
}

/* Ends a frame that never ran, passing on `result` or the pending error. From 3.12 only the
   evaluator can clear a frame, so it is handed one with an exception to unwind. */
PyObject *sot_skip_frame(PyThreadState *thread, _PyInterpreterFrame *frame, PyObject *result)
{
#if PY_VERSION_HEX >= 0x030C0000
    PyObject *error = PyErr_GetRaisedException();
    PyErr_SetNone(PyExc_GeneratorExit);
    _PyEval_EvalFrameDefault(thread, frame, 1);
    PyErr_SetRaisedException(error);
#endif
    return result;
}

/* 3.12 and 3.13 allow fewer nested C calls than Python calls. sot checks the stack itself, and so gives back
   what its own nesting takes. */
void sot_lend_c_recursion(int amount)
{
#if PY_VERSION_HEX >= 0x030C0000 && PY_VERSION_HEX < 0x030E0000
    PyThreadState_Get()->c_recursion_remaining += amount;
#endif
}

/* By `sys.settrace`, or by the debugger or the coverage tool of `sys.monitoring`. Profilers do not count. */
bool sot_is_traced(void)
{
    PyThreadState *thread = PyThreadState_Get();
#if PY_VERSION_HEX >= 0x030C0000
    PyObject **tools = thread->interp->monitoring_tool_names;
    if (tools[PY_MONITORING_DEBUGGER_ID] || tools[PY_MONITORING_COVERAGE_ID])
        return true;
#endif
    return thread->c_tracefunc;
}

/* The thread that runs signal handlers. */
bool sot_is_main_thread(void)
{
    return PyThread_get_thread_ident() == _PyRuntime.main_thread;
}

/* Needs no GIL. */
bool sot_signal_pending(void)
{
#if PY_VERSION_HEX >= 0x030C0000
    volatile int *tripped = (volatile int *)&_PyRuntime.signals.is_tripped;
#else
    volatile int *tripped = (volatile int *)&_PyRuntime.ceval.signals_pending;
#endif
    return *tripped;
}
