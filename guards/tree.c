/* The guard tree of one entry point: a trie of steps whose leaves are compiled programs.

   Register 0 holds the function, the next ones the frame's slots, and the rest what the steps on the
   current path have loaded. Programs read their inputs straight from the registers. Nodes are only ever
   added, under the GIL, so a walk may go on after a program has let other threads run. */
#include "steps.h"

typedef struct Node {
    GuardStep step;
    PyObject *key; /* Equal keys mean equal steps. */
    struct Node *child, *sibling;
} Node;

typedef struct {
    PyObject_HEAD
    Node *root;
    Py_ssize_t most_loads;
} GuardTree;

static inline PyObject *run_entry(PyObject *entry, PyObject **registers, Py_ssize_t count)
{
    if (entry == Py_None)
        return sot_miss;
    Program *program = (Program *)entry;
    if (program->retired)
        return NULL;
    return UNLIKELY(sot_timing) ? sot_timed_run(program, registers, count) : sot_run_program(program, registers);
}

/* Tries `node` and its siblings in the order in which they were added. */
static PyObject *walk(Node *node, PyObject **registers, Py_ssize_t filled)
{
    PyObject *outcome = NULL;
    for (; node; node = node->sibling) {
        Py_ssize_t top = filled;
        for (Node *at = node;; at = at->child) {
            const GuardStep *step = &at->step;
            if (at != node && at->sibling) {
                outcome = walk(at, registers, top);
                break;
            }
            if (step->kind == ENTRY) {
                outcome = run_entry(step->object, registers, top);
                break;
            }
            if (step->kind < HAS_TYPE)
                registers[top++] = sot_load(step, registers[step->numbers[0]]);
            else if (!sot_check(step, registers))
                break;
        }
        while (top > filled)
            Py_DECREF(registers[--top]);
        if (outcome || PyErr_Occurred())
            break;
    }
    return outcome;
}

/* Tries the `(entry, registers)` pairs that a lookup written in Python gives in place of a tree. */
static __attribute__((noinline)) PyObject *ask(PyObject *lookup, PyObject *function, PyObject *const *slots,
                                               Py_ssize_t count)
{
    PyObject *values = sot_list_of(slots, count), *outcome = NULL;
    PyObject *found = values ? sot_tell(lookup, "matches", "(OO)", function, values) : NULL;
    for (Py_ssize_t i = 0; found && i < PyList_GET_SIZE(found) && !outcome && !PyErr_Occurred(); i++) {
        PyObject *entry, *registers;
        if (PyArg_ParseTuple(PyList_GET_ITEM(found, i), "OO!", &entry, &PyList_Type, &registers))
            outcome = run_entry(entry, PySequence_Fast_ITEMS(registers), PyList_GET_SIZE(registers));
    }
    Py_XDECREF(found);
    Py_XDECREF(values);
    return outcome;
}

/* Borrows its arguments. NULL is a miss, or an error if one is set. */
PyObject *sot_dispatch(PyObject *object, PyObject *function, PyObject *const *slots, Py_ssize_t count)
{
    if (UNLIKELY(!Py_IS_TYPE(object, &GuardTreeType)))
        return ask(object, function, slots, count);
    GuardTree *tree = (GuardTree *)Py_NewRef(object); /* Pins the code against a reset. */
    PyObject *registers[1 + count + tree->most_loads];
    registers[0] = function;
    for (Py_ssize_t i = 0; i < count; i++)
        registers[1 + i] = slots[i];
    PyObject *outcome = walk(tree->root, registers, 1 + count);
    Py_DECREF(tree);
    return outcome;
}

/* Adds `(entry, registers)` to `found` for each leaf below `node` and its siblings whose guards hold. */
static void collect(Node *node, PyObject **registers, Py_ssize_t filled, PyObject *found)
{
    for (; node && !PyErr_Occurred(); node = node->sibling) {
        const GuardStep *step = &node->step;
        if (step->kind == ENTRY) {
            PyObject *pair = Py_BuildValue("ON", step->object, sot_list_of(registers, filled));
            if (pair)
                PyList_Append(found, pair);
            Py_XDECREF(pair);
        }
        else if (step->kind < HAS_TYPE) {
            registers[filled] = sot_load(step, registers[step->numbers[0]]);
            collect(node->child, registers, filled + 1, found);
            Py_DECREF(registers[filled]);
        }
        else if (sot_check(step, registers))
            collect(node->child, registers, filled, found);
    }
}

/* matches(function, slots) runs nothing. */
static PyObject *matches(GuardTree *self, PyObject *args)
{
    PyObject *function, *slots, *found;
    if (!PyArg_ParseTuple(args, "O!O!", &PyFunction_Type, &function, &PyList_Type, &slots) || !(found = PyList_New(0)))
        return NULL;
    Py_ssize_t count = PyList_GET_SIZE(slots);
    PyObject *registers[1 + count + self->most_loads];
    registers[0] = function;
    for (Py_ssize_t i = 0; i < count; i++)
        registers[1 + i] = PyList_GET_ITEM(slots, i);
    collect(self->root, registers, 1 + count, found);
    if (PyErr_Occurred())
        Py_CLEAR(found);
    return found;
}

static void free_nodes(Node *node)
{
    while (node) {
        Node *child = node->child;
        free_nodes(node->sibling);
        Py_XDECREF(node->key);
        Py_XDECREF(node->step.object);
        PyMem_Free(node->step.numbers);
        PyMem_Free(node);
        node = child;
    }
}

/* Makes a chain of nodes from a list of `(key, kind, object, numbers)`. */
static Node *read_path(PyObject *steps, Py_ssize_t *loads)
{
    Node *path = NULL, **link = &path;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(steps) && !PyErr_Occurred(); i++) {
        PyObject *key, *object, *numbers;
        Node *node = *link = PyMem_Calloc(1, sizeof(Node));
        if (!node)
            PyErr_NoMemory();
        else if (PyArg_ParseTuple(PyList_GET_ITEM(steps, i), "OiOO!", &key, &node->step.kind, &object, &PyTuple_Type,
                                  &numbers)) {
            node->key = Py_NewRef(key);
            node->step.object = Py_NewRef(object);
            node->step.numbers = sot_read_numbers(numbers, &node->step.count);
            *loads += node->step.kind < HAS_TYPE;
            link = &node->child;
        }
    }
    if (!PyErr_Occurred())
        return path;
    free_nodes(path);
    return NULL;
}

/* Returns the number of steps that the new entry shares with earlier ones. */
static PyObject *add(GuardTree *self, PyObject *steps)
{
    Py_ssize_t loads = 0, shared = 0;
    Node *path = PyList_Check(steps) ? read_path(steps, &loads) : NULL, **link = &self->root;
    if (!path)
        return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_TypeError, "expected a list of steps");
    self->most_loads = Py_MAX(self->most_loads, loads);
    while (*link)
        if (path->child && PyObject_RichCompareBool((*link)->key, path->key, Py_EQ) == 1) {
            Node *known = path;
            path = path->child;
            known->child = NULL;
            free_nodes(known);
            link = &(*link)->child;
            shared++;
        }
        else
            link = &(*link)->sibling;
    *link = path;
    return PyLong_FromSsize_t(shared);
}

static void destroy(GuardTree *self)
{
    free_nodes(self->root);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject GuardTreeType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "sot.native.GuardTree",
    .tp_basicsize = sizeof(GuardTree),
    .tp_new = PyType_GenericNew,
    .tp_dealloc = (destructor)destroy,
    .tp_methods = (PyMethodDef[]){
        {"add", (PyCFunction)add, METH_O},
        {"matches", (PyCFunction)matches, METH_VARARGS},
        {NULL},
    },
};
