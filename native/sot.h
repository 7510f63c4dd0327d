/* What the C files share. C only looks up, checks, allocates and calls: policy stays in Python. */
#ifndef SOT_H
#define SOT_H

#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <structmember.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL sot_array_api
#ifndef SOT_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* Stands for an unbound variable, a missing attribute and a NULL on the interpreter's stack. */
extern PyObject *sot_unbound;
/* Returned in place of an outcome, without a reference: this candidate does not apply. */
extern PyObject *sot_miss;
extern int64_t sot_native_runs;

/* module.c */
int64_t *sot_read_numbers(PyObject *tuple, int *count);
PyObject *sot_list_of(PyObject *const *items, Py_ssize_t count);

/* memory.c */

/* Keeps a buffer or an object alive. A buffer's elements follow the holder. */
typedef struct Holder {
    int64_t references;
    PyObject *object; /* Strong. Once set on a buffer, that array owns the memory. */
    int64_t capacity;
    int64_t size;
    struct Holder *previous, *next; /* NULL for a buffer on the native stack. */
    void *allocation;
    int64_t padding;
} Holder;

/* Arguments outlive the run, so their holder is their own address with this bit set. */
#define BORROWED 1
#define SPARES 8

typedef struct Program Program;
typedef struct Task Task;

/* One execution of generated code. */
typedef struct Run {
    Program *program;
    PyObject **registers;
    PyThreadState *released; /* Set while this run does not hold the GIL. */
    PyObject *outcome;
    PyObject *views;    /* Weak references, by identity, to the views that Python has kept. */
    Py_ssize_t views_until_sweep;
    PyObject *warnings; /* A list of calls that have yet to issue them, or NULL. */
    Task *task; /* Set if this run is one chunk of it. */
    bool is_leaving;
    bool is_misjudged; /* Its exit counts as a frequent one at once. */
    int watched_faults; /* Negative until the first fault. */
    int spare_count;
    int64_t polls;
    Holder *spares[SPARES];
    Holder live; /* Head of the ring of holders that the end of the run frees. */
} Run;

int sot_memory_init(void);
void sot_memory_trim(void);
Holder *sot_allocate(Run *run, int64_t bytes, int64_t zeroed);
Holder *sot_hold(Run *run, PyObject *object);
void sot_retain(Holder *holder);
void sot_release(Run *run, Holder *holder);
void sot_release_all(Run *run);
void sot_copy_strided(char *to, const char *from, int64_t rank, const int64_t *geometry, int64_t itemsize);
int sot_give_buffer(Holder *holder, PyArray_Descr *dtype, int rank, npy_intp *shape, npy_intp *strides);

static inline void sot_take_gil(Run *run)
{
    if (UNLIKELY(run->released)) {
        PyEval_RestoreThread(run->released);
        run->released = NULL;
    }
}

static inline void sot_drop_gil(Run *run)
{
    if (!run->released)
        run->released = PyEval_SaveThread();
}

static inline void sot_begin_run(Run *run, Program *program, PyObject **registers)
{
    run->program = program;
    run->registers = registers;
    run->released = NULL;
    run->outcome = run->views = run->warnings = NULL;
    run->task = NULL;
    run->is_leaving = run->is_misjudged = false;
    run->polls = run->spare_count = 0;
    run->watched_faults = -1;
    run->live.previous = run->live.next = &run->live;
}

/* plan.c */
extern PyTypeObject PlanType;
PyObject *sot_follow_plan(Run *run, PyObject *plan, PyObject **registers, const int64_t *record);

/* program.c */
typedef void (*NativeCode)(Run *run, PyObject **registers);

typedef struct {
    int64_t call;
    int kinds;
} Reported;

struct Program {
    PyObject_HEAD
    NativeCode code;    /* NULL when `function` does the work. */
    PyObject *function; /* The NumPy back end's function, or whatever keeps `code` mapped. */
    PyObject *plans;    /* Tuple. Exits and calls into Python refer to it by index. */
    PyObject *judge;
    PyObject *on_frequent_exit;
    int64_t *taken;
    Reported *reported; /* For each site. */
    Py_ssize_t site_count;
    Py_ssize_t register_count;
    PyObject *on_loss; /* Told once runs keep saving less than `toll`, the cost of coming and going. */
    int64_t toll, balance;
    char retired;
};

extern PyTypeObject ProgramType;
PyObject *sot_run_program(Program *program, PyObject **registers);
void sot_leave(Run *run, int64_t plan, const int64_t *record, int64_t saving);
Holder *sot_call(Run *run, int64_t plan, const int64_t *record, int64_t is_unrepeatable);
PyObject *sot_item(Run *run, PyObject *sequence, int64_t index);
Holder *sot_keep(Run *run, PyObject *object);
int64_t sot_conforms(Run *run, PyObject *object, int64_t expected);
extern bool sot_long_runs_pause;
int64_t sot_poll(Run *run);
int64_t sot_serve_signals(Run *run);

/* fields.c */
PyObject *sot_load_field(PyObject *owner, PyObject *name);
PyObject *sot_field(Run *run, PyObject *owner, int64_t name);
PyObject *sot_box(Run *run, int64_t maker, void *bits);
int64_t sot_append(Run *run, PyObject *list, PyObject *value);
int64_t sot_set_item(Run *run, PyObject *list, int64_t index, PyObject *value);
int64_t sot_set_attribute(Run *run, PyObject *owner, int64_t name, PyObject *value);

/* draws.c */
void sot_legacy_normals(void *state, int64_t count, double *out);
void sot_legacy_exponentials(void *state, int64_t count, double *out);
PyObject *sot_lock_stream(Run *run, PyObject *stream);
void sot_unlock_stream(PyObject *lock);

/* errors.c */
#define CALLER_NAME "<library call>"
extern PyTypeObject FailureType;
PyObject *sot_take_error(void);
void sot_raise_later(PyObject *error);
bool sot_error_is_due(void);
void sot_keep_failure(PyObject *error);

/* faults.c */
enum { FAULT_DIVIDE = 1, FAULT_OVER = 2, FAULT_UNDER = 4, FAULT_INVALID = 8, FAULTS_RAISE = 16 };
extern int64_t sot_call_number;
int sot_faults_init(void);
int sot_fault_policy(int wanted);
int64_t sot_take_faults(void);
int64_t sot_scalar_fault(Run *run, int64_t site, int64_t kinds, int64_t muted);
int64_t sot_nest_fault(Run *run, int64_t site, int64_t kinds, const int64_t *arguments);
void sot_issue_warnings(Run *run);
void sot_forget_warnings(Run *run);
typedef void (*InnerLoop)(char **operands, const npy_intp *sizes, const npy_intp *steps, void *data);
void sot_inner_loop(InnerLoop loop, void *data, char **operands, npy_intp *sizes, npy_intp *steps);

/* pool.c */
typedef int64_t (*Kernel)(const int64_t *arguments, int64_t start, int64_t stop, void *result);
typedef void (*Combine)(void *left, const void *right);
extern int sot_thread_count;
int sot_pool_init(void);
int64_t sot_spread(Run *run, Kernel kernel, const int64_t *arguments, int64_t extent, int64_t grain,
                   Combine combine, void *result);
typedef void (*Chore)(const int64_t *arguments);
void sot_spread_task(Run *run, Kernel kernel, const int64_t *arguments, int64_t extent, int64_t grain,
                     int chunks_for_each_thread, Chore while_waiting);

/* tasks.c */
typedef int64_t (*TaskBody)(Run *run, const int64_t *captured, int64_t start, int64_t stop);
typedef int64_t Question(Run *caller, const void *details);
int64_t sot_run_task(Run *run, TaskBody body, const int64_t *captured, int64_t count, int64_t grain);
Run *sot_caller_of(Run *run);
int64_t sot_ask_caller(Run *run, Question *question, const void *details);
bool sot_task_should_stop(Task *task);

/* Not so the results of np.broadcast_arrays, which warn when written. */
static inline bool sot_is_writeable(PyArrayObject *array)
{
    return PyArray_FLAGS(array) >= 0 && PyArray_ISWRITEABLE(array);
}

/* guards/ */
bool sot_is_array(PyObject *object, PyArray_Descr *dtype, int rank);
extern PyTypeObject GuardTreeType;
PyObject *sot_dispatch(PyObject *tree, PyObject *function, PyObject *const *slots, Py_ssize_t count);

/* trampoline.c */
typedef struct {
    PyObject_HEAD
    PyObject *tree;
    PyObject *translator;
    PyObject *resume_code; /* NULL until built; None when the plain function serves. */
    PyObject *resume_function;
    Py_ssize_t stack_depth;
    Py_ssize_t patience;
    Py_ssize_t misses;
    char helped_callees; /* The hook has run native code for a call from its stretch. */
    char is_start;
    char closed;
    char discarded;
    char is_tireless;   /* Keeps the hook on: it stands for a whole program, or a function that may yet get hot. */
    char hides_callees; /* The hook leaves alone whatever its function calls. */
    char ignores_tracers;
} Point;

extern PyTypeObject PointType, ContinuationType;
PyObject *sot_enter(Point *start, PyObject *function, PyObject *const *slots, Py_ssize_t count);

/* hook.c */
typedef struct {
    Point *point; /* Whose stretch CPython is running on this thread, or NULL. */
    PyObject *own_code;
} Watch;

#define SHALLOW 100
extern int sot_nested_calls; /* On the C stacks of all threads together. */
int sot_hook_init(void);
PyObject *sot_call_watched(Point *point, PyObject *function, PyObject *const *args, size_t flags, PyObject *names);
Watch sot_watch(Point *point, PyObject *own_code);
void sot_restore_watch(Watch previous);
Point *sot_start_point(PyObject *translator, PyObject *function);
PyObject *sot_tell(PyObject *receiver, const char *method, const char *tuple_format, ...);

/* observing.c */
enum { IN_PYTHON, IN_NATIVE_CODE, IN_LIBRARY, IN_COMPILER, PHASES };
extern int sot_timing;         /* How many steps are being timed, on all threads. */
extern PyObject *sot_observer; /* If set, it hears of each call of a wrapper; see sot/diagnostics/steps.py. */
extern PyMethodDef sot_observing_functions[];
PyObject *sot_timed_run(Program *program, PyObject **registers, Py_ssize_t count);
PyObject *sot_timed_call(Run *run, PyObject *plan, const int64_t *record);

/* frames.c */
struct _PyInterpreterFrame;
PyCodeObject *sot_frame_code(struct _PyInterpreterFrame *frame);
PyObject *sot_frame_function(struct _PyInterpreterFrame *frame);
PyObject *sot_frame_slot(struct _PyInterpreterFrame *frame, Py_ssize_t index);
void sot_set_frame_slot(struct _PyInterpreterFrame *frame, Py_ssize_t index, PyObject *value);
struct _PyInterpreterFrame *sot_current_frame(void);
PyObject *sot_skip_frame(PyThreadState *thread, struct _PyInterpreterFrame *frame, PyObject *result);
void sot_lend_c_recursion(int amount);
bool sot_is_main_thread(void);
bool sot_signal_pending(void);
bool sot_is_traced(void);

/* A debugger or a coverage tool must see every line, so CPython runs them. */
static inline bool sot_yields_to_tracer(Point *point)
{
    return UNLIKELY(sot_is_traced()) && !point->ignores_tracers;
}

static inline Py_ssize_t sot_parameter_count(PyCodeObject *code)
{
    return code->co_argcount + code->co_kwonlyargcount + !!(code->co_flags & CO_VARARGS) +
           !!(code->co_flags & CO_VARKEYWORDS);
}

/* wrapper.c, cursor.c */
extern PyTypeObject WrapperType, CursorType;

#endif
