/* The steps of a guard tree. sot/guards writes them as `(kind, object, numbers)`, in this order. */
#ifndef SOT_STEPS_H
#define SOT_STEPS_H

#include "sot.h"

enum {
    /* Loads fill the next register, with sot_unbound where there is nothing to load. */
    LOAD_CONSTANT, LOAD_GLOBAL, LOAD_ATTRIBUTE, LOAD_CLASS_ATTRIBUTE, LOAD_ITEM, LOAD_CELL, LOAD_CLOSURE,
    /* Checks. */
    HAS_TYPE, IS_OBJECT, EQUALS, IN_RANGE, HAS_LENGTH, HAS_KEYS, IS_ARRAY, ARE_SAME, ARE_DISJOINT, FAULT_POLICY,
    /* The leaf: a Program, or None for "use CPython". */
    ENTRY,
};

typedef struct {
    int kind;
    int count;
    PyObject *object;
    int64_t *numbers; /* The first one is the register of the subject. */
} GuardStep;

/* Neither runs user code or leaves an error set. sot_load returns a new reference. */
PyObject *sot_load(const GuardStep *step, PyObject *subject);
bool sot_check(const GuardStep *step, PyObject **registers);

#endif
