/* Floating-point faults. Generated code looks at the hardware's flags only after it has seen a result
   that is not finite, and even then they are a hint: NumPy has the last word. */
#include "sot.h"

#include <fenv.h>

#define ALL_FLAGS (FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW | FE_INVALID)

/* Tells calls apart, so that a loop which faults at every step reports it once per call. */
int64_t sot_call_number;

static PyObject *errstate_variable, *read_errstate, *warnings_globals, *filters_name;
static PyObject *known_errstate, *known_filters;
static int known_policy = -1;

static int describe_errstate(void)
{
    static const char *const kinds[] = {"divide", "over", "under", "invalid"};
    PyObject *modes = PyObject_CallNoArgs(read_errstate);
    int policy = 0;
    if (!modes) {
        PyErr_Clear();
        return FAULTS_RAISE * 2 - 1;
    }
    for (int i = 0; i < 4; i++) {
        PyObject *mode = PyDict_GetItemString(modes, kinds[i]);
        if (PyUnicode_CompareWithASCIIString(mode, "ignore"))
            policy |= 1 << i | (PyUnicode_CompareWithASCIIString(mode, "warn") ? FAULTS_RAISE : 0);
    }
    Py_DECREF(modes);
    return policy;
}

static bool warnings_may_raise(void)
{
    PyObject *filters = PyDict_GetItem(warnings_globals, filters_name);
    if (UNLIKELY(filters != known_filters)) { /* A new `catch_warnings` block has heard nothing yet. */
        Py_XSETREF(known_filters, Py_XNewRef(filters));
        sot_call_number++;
    }
    for (Py_ssize_t i = 0; filters && PyList_Check(filters) && i < PyList_GET_SIZE(filters); i++) {
        PyObject *filter = PyList_GET_ITEM(filters, i);
        if (!PyTuple_Check(filter) || PyTuple_GET_SIZE(filter) != 5)
            return true;
        PyObject *action = PyTuple_GET_ITEM(filter, 0), *category = PyTuple_GET_ITEM(filter, 2);
        if (PyUnicode_Check(action) && PyUnicode_READ_CHAR(action, 0) == 'e' &&
            (!PyType_Check(category) || PyType_IsSubtype((PyTypeObject *)PyExc_RuntimeWarning, (PyTypeObject *)category)))
            return true;
    }
    return false;
}

/* Of the `wanted` bits: the kinds that are not ignored, and whether one could raise. */
int sot_fault_policy(int wanted)
{
    PyObject *errstate = NULL;
    PyContextVar_Get(errstate_variable, NULL, &errstate);
    if (UNLIKELY(errstate != known_errstate || known_policy < 0)) {
        known_policy = describe_errstate();
        Py_XSETREF(known_errstate, Py_XNewRef(errstate));
    }
    Py_XDECREF(errstate);
    return wanted & (known_policy | (wanted & FAULTS_RAISE && warnings_may_raise() ? FAULTS_RAISE : 0));
}

/* On x86, glibc's fetestexcept waits for every pending store, which may be a cache miss. */
static inline int raised(int wanted)
{
#ifdef __x86_64__
    unsigned short x87;
    __asm__ volatile("fnstsw %0" : "=a"(x87));
    return (x87 | __builtin_ia32_stmxcsr()) & wanted;
#else
    return fetestexcept(wanted);
#endif
}

/* Reads and clears this thread's flags. */
int64_t sot_take_faults(void)
{
    int flags = raised(ALL_FLAGS);
    if (!flags)
        return 0;
    feclearexcept(flags);
    return (flags & FE_DIVBYZERO ? FAULT_DIVIDE : 0) | (flags & FE_OVERFLOW ? FAULT_OVER : 0) |
           (flags & FE_UNDERFLOW ? FAULT_UNDER : 0) | (flags & FE_INVALID ? FAULT_INVALID : 0);
}

typedef struct {
    int64_t site;
    int kinds;
    const int64_t *arguments; /* Of a loop nest; NULL for scalar code. */
} Finding;

/* The kinds that the user may still have to hear about. Needs no GIL. */
static int unreported(Run *run, const Finding *finding)
{
    Reported *reported = run->program->reported + finding->site;
    int kinds = finding->kinds & ~(reported->call == sot_call_number ? reported->kinds : 0);
    return kinds & run->watched_faults ? kinds : 0;
}

static int64_t report(Run *run, const void *details)
{
    const Finding *finding = details;
    int kinds = unreported(run, finding);
    if (!kinds)
        return false;
    sot_take_gil(run);
    Reported *reported = run->program->reported + finding->site;
    int policy = run->watched_faults = sot_fault_policy(~0);
    if (!(policy & FAULTS_RAISE))
        *reported = (Reported){sot_call_number, kinds | (reported->call == sot_call_number ? reported->kinds : 0)};
    if (!(kinds &= policy) || policy & FAULTS_RAISE || !finding->arguments)
        return kinds != 0;
    Watch previous = sot_watch(NULL, NULL);
    PyObject *found = PyObject_CallFunction(run->program->judge, "LiK", (long long)finding->site, kinds,
                                            (unsigned long long)finding->arguments);
    sot_restore_watch(previous);
    if (found && !run->warnings)
        run->warnings = Py_NewRef(found);
    else if (!found || PyList_SetSlice(run->warnings, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, found) < 0)
        sot_raise_later(sot_take_error());
    Py_XDECREF(found);
    return false;
}

void sot_issue_warnings(Run *run)
{
    if (!run->warnings)
        return;
    sot_take_gil(run);
    Watch previous = sot_watch(NULL, NULL);
    bool has_failed = false;
    for (Py_ssize_t i = 0; !has_failed && i < PyList_GET_SIZE(run->warnings); i++) {
        PyObject *done = PyObject_CallNoArgs(PyList_GET_ITEM(run->warnings, i));
        if ((has_failed = !done))
            sot_raise_later(sot_take_error());
        Py_XDECREF(done);
    }
    sot_restore_watch(previous);
    Py_CLEAR(run->warnings);
}

/* For work that is undone. Whatever is done again will warn again. */
void sot_forget_warnings(Run *run)
{
    sot_take_gil(run);
    Py_CLEAR(run->warnings);
    memset(run->program->reported, 0, run->program->site_count * sizeof(Reported));
}

/* Has the judge issue a loop nest's warnings. True means: exit, because one of them raises. */
int64_t sot_nest_fault(Run *run, int64_t site, int64_t kinds, const int64_t *arguments)
{
    Finding finding = {site, kinds, arguments};
    bool must_exit =
        kinds & FAULTS_RAISE || (unreported(sot_caller_of(run), &finding) && sot_ask_caller(run, report, &finding));
    sot_issue_warnings(run); /* Those of a task stay with its caller until it ends. */
    return must_exit;
}

/* True means: exit, and let NumPy repeat the statement. */
int64_t sot_scalar_fault(Run *run, int64_t site, int64_t kinds, int64_t muted)
{
    return kinds & FAULTS_RAISE || sot_nest_fault(run, site, (kinds | sot_take_faults()) & ~muted, NULL);
}

/* Some of NumPy's loops clear the flags, which would hide the faults of the ops fused before them. */
void sot_inner_loop(InnerLoop loop, void *data, char **operands, npy_intp *sizes, npy_intp *steps)
{
    int before = raised(ALL_FLAGS & ~FE_UNDERFLOW);
    loop(operands, sizes, steps, data);
    if (before && raised(before) != before)
        feraiseexcept(before);
}

int sot_faults_init(void)
{
    PyObject *umath = PyImport_ImportModule("numpy._core._multiarray_umath");
    PyObject *warnings = umath ? PyImport_ImportModule("warnings") : NULL;
    if (!warnings)
        return -1;
    warnings_globals = PyModule_GetDict(warnings);
    return (filters_name = PyUnicode_InternFromString("filters")) &&
                   (errstate_variable = PyObject_GetAttrString(umath, "_extobj_contextvar")) &&
                   (read_errstate = PyObject_GetAttrString(umath, "_get_extobj_dict"))
               ? 0
               : -1;
}
