/* Rebuilds Python objects from the raw words that generated code left in a record.

   A plan is a list of steps `(kind, object, numbers)`. Each makes one object, and the last one is
   the result. sot/backends/plans.py writes them, and documents each kind. */
#include "sot.h"

enum { CONSTANT, REGISTER, BOOL, INT, FLOAT, COMPLEX, SCALAR, ARRAY, OBJECT, TUPLE, CALL, SELECT };

typedef struct {
    int kind;
    int count;
    PyObject *object; /* Kept alive by `source`. */
    int64_t *numbers;
} Step;

typedef struct {
    PyObject_VAR_HEAD
    PyObject *source;
    Step steps[1];
} Plan;

/* A number stands for a word of the record if it is odd, and for a constant if it is even. */
static int64_t word(int64_t number, const int64_t *record)
{
    return number & 1 ? record[number >> 1] : number >> 1;
}

static PyObject *held_object(Holder *holder)
{
    return (uintptr_t)holder & BORROWED ? (PyObject *)((uintptr_t)holder - BORROWED) : holder->object;
}

enum { HOLDER, DATA, IDENTITY, WRITEABLE, GEOMETRY };

/* A view that was carried through a merge may stand twice in a plan. */
static PyObject *find_same_view(const Step *step, const Step *first, PyObject **made, const int64_t *record)
{
    for (const Step *other = first; other < step; other++) {
        bool same = other->kind == ARRAY && other->count == step->count;
        for (int i = 0; same && i < step->count; i++)
            same = word(other->numbers[i], record) == word(step->numbers[i], record);
        if (same)
            return made[other - first];
    }
    return NULL;
}

/* Returns a new reference to a view that an earlier plan made, None if there is none, or NULL. */
static PyObject *find_kept_view(Run *run, int64_t identity)
{
    if (!run->views || identity <= 0)
        Py_RETURN_NONE;
    PyObject *key = PyLong_FromLongLong(identity), *weak = key ? PyDict_GetItem(run->views, key) : NULL;
    Py_XDECREF(key);
    return weak ? PyObject_CallNoArgs(weak) : key ? Py_NewRef(Py_None) : NULL;
}

/* Starts the table, or rids it of the views that have died, so that a long loop needs constant memory. */
static int sweep_views(Run *run)
{
    PyObject *living = PyDict_New(), *key, *weak;
    int status = living ? 0 : -1;
    for (Py_ssize_t position = 0; !status && run->views && PyDict_Next(run->views, &position, &key, &weak);)
        if (((PyWeakReference *)weak)->wr_object != Py_None)
            status = PyDict_SetItem(living, key, weak);
    Py_XSETREF(run->views, living);
    run->views_until_sweep = living ? 64 + 3 * PyDict_GET_SIZE(living) : 0;
    return status;
}

static int keep_view(Run *run, int64_t identity, PyObject *view)
{
    if ((!run->views || --run->views_until_sweep < 0) && sweep_views(run))
        return -1;
    PyObject *key = PyLong_FromLongLong(identity), *weak = key ? PyWeakref_NewRef(view, NULL) : NULL;
    int status = weak ? PyDict_SetItem(run->views, key, weak) : -1;
    Py_XDECREF(key);
    Py_XDECREF(weak);
    return status;
}

static PyObject *make_array(Run *run, const Step *step, const Step *first, PyObject **made, const int64_t *record)
{
    Holder *holder = (Holder *)word(step->numbers[HOLDER], record);
    if (!holder)
        Py_RETURN_NONE; /* An alternative that its tag did not select. */
    PyArray_Descr *dtype = (PyArray_Descr *)step->object;
    char *data = (char *)word(step->numbers[DATA], record);
    bool is_owner = word(step->numbers[IDENTITY], record) == 0;
    int rank = (step->count - GEOMETRY) / 2;
    npy_intp geometry[2 * NPY_MAXDIMS];
    for (int i = 0; i < 2 * rank; i++)
        geometry[i] = word(step->numbers[GEOMETRY + i], record);

    if (!held_object(holder)) {
        npy_intp flat[] = {holder->size / PyDataType_ELSIZE(dtype), PyDataType_ELSIZE(dtype)};
        if (is_owner ? sot_give_buffer(holder, dtype, rank, geometry, geometry + rank)
                     : sot_give_buffer(holder, dtype, 1, flat, flat + 1))
            return NULL;
    }
    PyArrayObject *owner = (PyArrayObject *)held_object(holder);
    if (is_owner && PyArray_NDIM(owner) == rank && PyArray_DESCR(owner)->kind == dtype->kind)
        return Py_NewRef(owner);
    PyObject *view = find_same_view(step, first, made, record);
    if (view)
        return Py_NewRef(view);
    if ((view = find_kept_view(run, word(step->numbers[IDENTITY], record))) != Py_None)
        return view;
    Py_DECREF(view);
    if (!((uintptr_t)holder & BORROWED) && !holder->next)
        data = PyArray_BYTES(owner) + (data - (char *)(holder + 1));
    int flags = word(step->numbers[WRITEABLE], record) ? NPY_ARRAY_WRITEABLE : 0;
    Py_INCREF(dtype);
    view = PyArray_NewFromDescr(&PyArray_Type, dtype, rank, geometry, geometry + rank, data, flags, NULL);
    if (view && PyArray_SetBaseObject((PyArrayObject *)view, Py_NewRef(owner)) < 0)
        Py_CLEAR(view);
    /* What np.broadcast_arrays returns is read-only to a graph. NumPy lets its views be written, with a warning. */
    if (view && !sot_is_writeable(owner) && PyArray_ISWRITEABLE(owner))
        PyArray_ENABLEFLAGS((PyArrayObject *)view, NPY_ARRAY_WRITEABLE | (PyArray_FLAGS(owner) & INT_MIN));
    return view;
}

static PyObject *make(Run *run, const Step *step, const Step *first, PyObject **made, PyObject **registers,
                      const int64_t *record)
{
    const int64_t *numbers = step->numbers;
    switch (step->kind) {
    case CONSTANT:
        return Py_NewRef(step->object);
    case REGISTER:
        return Py_NewRef(registers[numbers[0]]);
    case BOOL:
        return PyBool_FromLong(*(const char *)(record + numbers[0]));
    case INT:
        return PyLong_FromLongLong(record[numbers[0]]);
    case FLOAT:
        return PyFloat_FromDouble(*(const double *)(record + numbers[0]));
    case COMPLEX:
        return PyComplex_FromCComplex(*(const Py_complex *)(record + numbers[0]));
    case SCALAR:
        return PyArray_Scalar((void *)(record + numbers[0]), (PyArray_Descr *)step->object, NULL);
    case ARRAY:
        return make_array(run, step, first, made, record);
    case OBJECT:
        return Py_NewRef(record[numbers[0]] ? held_object((Holder *)record[numbers[0]]) : Py_None);
    case TUPLE: {
        PyObject *tuple = PyTuple_New(step->count);
        for (int i = 0; tuple && i < step->count; i++)
            PyTuple_SET_ITEM(tuple, i, Py_NewRef(made[numbers[i]]));
        return tuple;
    }
    case CALL: {
        PyObject *arguments[step->count + 1];
        for (int i = 0; i < step->count; i++)
            arguments[i] = made[numbers[i]];
        return PyObject_Vectorcall(step->object, arguments, step->count, NULL);
    }
    default:
        return Py_NewRef(made[numbers[1 + PyLong_AsSsize_t(made[numbers[0]])]]);
    }
}

/* Returns a new reference, or NULL with an error set. `run` is NULL if the plan makes no arrays. */
PyObject *sot_follow_plan(Run *run, PyObject *object, PyObject **registers, const int64_t *record)
{
    Plan *plan = (Plan *)object;
    Py_ssize_t count = Py_SIZE(plan), done = 0;
    PyObject *made[count];
    while (done < count && (made[done] = make(run, plan->steps + done, plan->steps, made, registers, record)))
        done++;
    PyObject *result = done == count ? Py_NewRef(made[count - 1]) : NULL;
    while (done--) {
        Step *step = plan->steps + done;
        Holder *holder = step->kind == ARRAY ? (Holder *)word(step->numbers[HOLDER], record) : NULL;
        if (holder && !((uintptr_t)holder & BORROWED) && !holder->next)
            Py_CLEAR(holder->object);
        int64_t identity = holder && result && !run->is_leaving ? word(step->numbers[IDENTITY], record) : 0;
        if (identity > 0 && Py_REFCNT(made[done]) > 1 && keep_view(run, identity, made[done]))
            Py_CLEAR(result);
        Py_DECREF(made[done]);
    }
    return result;
}

static PyObject *construct(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    PyObject *source, *numbers;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &source))
        return NULL;
    Plan *self = (Plan *)type->tp_alloc(type, PyTuple_GET_SIZE(source));
    if (!self)
        return NULL;
    self->source = Py_NewRef(source);
    for (Py_ssize_t i = 0; i < Py_SIZE(self) && !PyErr_Occurred(); i++) {
        Step *step = self->steps + i;
        if (PyArg_ParseTuple(PyTuple_GET_ITEM(source, i), "iOO!", &step->kind, &step->object, &PyTuple_Type, &numbers))
            step->numbers = sot_read_numbers(numbers, &step->count);
    }
    if (PyErr_Occurred())
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void destroy(Plan *self)
{
    for (Py_ssize_t i = 0; i < Py_SIZE(self); i++)
        PyMem_Free(self->steps[i].numbers);
    Py_DECREF(self->source);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject PlanType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "sot.native.Plan",
    .tp_basicsize = offsetof(Plan, steps),
    .tp_itemsize = sizeof(Step),
    .tp_new = construct,
    .tp_dealloc = (destructor)destroy,
};
