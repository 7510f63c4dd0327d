/* What generated code needs, beside NumPy's own samplers, to draw from a RandomState or a Generator. */
#include "sot.h"

#include <math.h>
#include <numpy/random/bitgen.h>

/* The part of a RandomState that sot/ops/streams.py finds. */
typedef struct {
    bitgen_t *bits;
    int has_spare;
    double spare;
} LegacyState;

static double next_double(LegacyState *state)
{
    return state->bits->next_double(state->bits->state);
}

/* Marsaglia's polar method. NumPy keeps its stream fixed, but does not export it. */
void sot_legacy_normals(void *legacy_state, int64_t count, double *out)
{
    LegacyState *state = legacy_state;
    for (int64_t i = 0; i < count; i++, state->has_spare ^= 1) {
        if (state->has_spare) {
            out[i] = state->spare;
            state->spare = 0;
            continue;
        }
        double x, y, squared;
        do {
            x = 2 * next_double(state) - 1;
            y = 2 * next_double(state) - 1;
            squared = x * x + y * y;
        } while (squared >= 1 || squared == 0);
        double factor = sqrt(-2 * log(squared) / squared);
        state->spare = factor * x;
        out[i] = factor * y;
    }
}

void sot_legacy_exponentials(void *legacy_state, int64_t count, double *out)
{
    for (int64_t i = 0; i < count; i++)
        out[i] = -log(1 - next_double(legacy_state));
}

/* Gives the stream's lock, acquired; None if no other thread exists; or NULL, and then the run must exit. */
PyObject *sot_lock_stream(Run *run, PyObject *stream)
{
    static PyObject *names[3];
    sot_take_gil(run);
    PyThreadState *thread = PyThreadState_Get();
    if (LIKELY(!thread->prev && !thread->next))
        return Py_None;
    for (int i = 0; i < 3 && !names[2]; i++)
        names[i] = PyUnicode_InternFromString((const char *[]){"_bit_generator", "lock", "acquire"}[i]);
    PyObject *bits = PyObject_GetAttr(stream, names[0]), *lock = bits ? PyObject_GetAttr(bits, names[1]) : NULL;
    PyObject *acquired = lock ? PyObject_CallMethodNoArgs(lock, names[2]) : NULL;
    Py_XDECREF(bits);
    Py_XDECREF(acquired);
    if (!acquired) {
        sot_raise_later(sot_take_error()); /* From a signal handler that ran during the wait. */
        Py_CLEAR(lock);
    }
    return lock;
}

void sot_unlock_stream(PyObject *lock)
{
    static PyObject *release;
    if (LIKELY(lock == Py_None))
        return;
    release = release ? release : PyUnicode_InternFromString("release");
    Py_XDECREF(PyObject_CallMethodNoArgs(lock, release));
    Py_DECREF(lock);
}
