/* Buffers for generated code. A run reuses its own small ones; large ones go back to a shared
   cache, also when NumPy frees a result, because fresh pages cost more than most kernels. */
#include "sot.h"

#include <pthread.h>
#include <sys/mman.h>

#define ALIGNMENT 64
#define LARGE (64 << 10)
#define HUGE_PAGE (2 << 20)
#define CACHE_SLOTS 128
#define CACHE_BYTES ((int64_t)256 << 20)
/* Zeroing by hand touches every page; beyond this, leave it to the system, which is lazy. */
#define LAZY_ZEROS (32 << 20)

_Static_assert(sizeof(Holder) == ALIGNMENT, "elements must be aligned after their holder");

static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;
static Holder *cache[CACHE_SLOTS]; /* Oldest first. */
static int cached_count;
static int64_t cached_bytes;
static PyObject *handler_capsule;

static void lock_cache(void) { pthread_mutex_lock(&cache_lock); }
static void unlock_cache(void) { pthread_mutex_unlock(&cache_lock); }

static bool fits(Holder *block, int64_t bytes)
{
    return bytes <= block->capacity && block->capacity <= bytes + bytes / 2 + 256;
}

static Holder *uncache(int index)
{
    Holder *block = cache[index];
    memmove(cache + index, cache + index + 1, (--cached_count - index) * sizeof *cache);
    cached_bytes -= block->capacity;
    return block;
}

void sot_memory_trim(void)
{
    lock_cache();
    while (cached_count)
        free(uncache(0)->allocation);
    unlock_cache();
}

static Holder *fresh_block(int64_t bytes, bool zeroed)
{
    size_t total = (size_t)bytes + sizeof(Holder) + ALIGNMENT;
    char *allocation = zeroed ? calloc(total, 1) : malloc(total);
    if (!allocation)
        return NULL;
#ifdef MADV_HUGEPAGE
    if (bytes >= 2 * HUGE_PAGE)
        madvise((void *)(((uintptr_t)allocation + 4095) & ~(uintptr_t)4095), bytes - 4096, MADV_HUGEPAGE);
#endif
    Holder *block = (Holder *)(((uintptr_t)allocation + ALIGNMENT - 1) & -(uintptr_t)ALIGNMENT);
    block->allocation = allocation;
    block->capacity = bytes;
    return block;
}

static Holder *take_block(int64_t bytes, bool zeroed)
{
    Holder *block = NULL;
    if (bytes >= LARGE && !(zeroed && bytes >= LAZY_ZEROS)) {
        lock_cache();
        for (int i = cached_count - 1; i >= 0 && !block; i--)
            if (fits(cache[i], bytes))
                block = uncache(i);
        unlock_cache();
    }
    if (block && zeroed)
        memset(block + 1, 0, bytes);
    if (block || (block = fresh_block(bytes, zeroed)))
        return block;
    sot_memory_trim();
    return fresh_block(bytes, zeroed);
}

static void return_block(Holder *block)
{
    if (block->capacity < LARGE || block->capacity > CACHE_BYTES) {
        free(block->allocation);
        return;
    }
    lock_cache();
    while (cached_count == CACHE_SLOTS || cached_bytes + block->capacity > CACHE_BYTES)
        free(uncache(0)->allocation);
    cache[cached_count++] = block;
    cached_bytes += block->capacity;
    unlock_cache();
}

/* Needs no GIL. NULL when memory is short. */
Holder *sot_allocate(Run *run, int64_t bytes, int64_t zeroed)
{
    Holder *holder = NULL;
    for (int i = run->spare_count - 1; i >= 0 && !holder; i--)
        if (fits(run->spares[i], bytes)) {
            holder = run->spares[i];
            run->spares[i] = run->spares[--run->spare_count];
            if (zeroed)
                memset(holder + 1, 0, bytes);
        }
    if (!holder && (bytes < 0 || !(holder = take_block(bytes, zeroed))))
        return NULL;
    holder->references = 1;
    holder->object = NULL;
    holder->size = bytes;
    holder->previous = &run->live;
    holder->next = run->live.next;
    holder->previous->next = holder->next->previous = holder;
    return holder;
}

/* Steals `object`. */
Holder *sot_hold(Run *run, PyObject *object)
{
    Holder *holder = sot_allocate(run, 0, false);
    if (!holder) {
        Py_DECREF(object);
        return NULL;
    }
    holder->object = object;
    holder->size = -1;
    return holder;
}

static bool is_counted(Holder *holder)
{
    return holder && !((uintptr_t)holder & BORROWED);
}

void sot_retain(Holder *holder)
{
    if (is_counted(holder))
        holder->references++;
}

static void discard(Run *run, Holder *holder)
{
    holder->previous->next = holder->next;
    holder->next->previous = holder->previous;
    if (holder->object) {
        bool given_away = holder->size >= 0;
        sot_take_gil(run);
        Py_DECREF(holder->object);
        if (given_away)
            return;
    }
    if (holder->capacity >= LARGE) {
        return_block(holder);
        return;
    }
    if (run->spare_count == SPARES) {
        return_block(run->spares[0]);
        memmove(run->spares, run->spares + 1, --run->spare_count * sizeof *run->spares);
    }
    run->spares[run->spare_count++] = holder;
}

void sot_release(Run *run, Holder *holder)
{
    if (is_counted(holder) && --holder->references == 0)
        discard(run, holder);
}

void sot_release_all(Run *run)
{
    while (run->live.next != &run->live)
        discard(run, run->live.next);
    while (run->spare_count)
        return_block(run->spares[--run->spare_count]);
}

/* For each axis, `geometry` holds its extent and its strides in the target and in the source. */
void sot_copy_strided(char *to, const char *from, int64_t rank, const int64_t *geometry, int64_t itemsize)
{
    if (rank == 0)
        memcpy(to, from, itemsize);
    else if (rank == 1 && geometry[1] == itemsize && geometry[2] == itemsize)
        memcpy(to, from, geometry[0] * itemsize);
    else
        for (int64_t i = 0; i < geometry[0]; i++)
            sot_copy_strided(to + i * geometry[1], from + i * geometry[2], rank - 1, geometry + 3, itemsize);
}

/* Makes `holder->object` an ordinary array that owns the elements. Those on the stack are copied. */
int sot_give_buffer(Holder *holder, PyArray_Descr *dtype, int rank, npy_intp *shape, npy_intp *strides)
{
    bool on_stack = !holder->next;
    Py_INCREF(dtype);
    holder->object = PyArray_NewFromDescr(&PyArray_Type, dtype, rank, shape, holder->size ? strides : NULL,
                                          on_stack ? NULL : holder + 1, on_stack ? 0 : NPY_ARRAY_WRITEABLE, NULL);
    PyArrayObject_fields *array = (PyArrayObject_fields *)holder->object;
    if (!array)
        return -1;
    if (on_stack)
        memcpy(array->data, holder + 1, holder->size);
    else {
        array->flags |= NPY_ARRAY_OWNDATA;
        Py_XSETREF(array->mem_handler, Py_NewRef(handler_capsule));
        if (!holder->size && rank)
            memset(array->strides, 0, rank * sizeof *array->strides);
    }
    return 0;
}

static void *elements(Holder *block)
{
    return block ? block + 1 : NULL;
}

static void *handler_malloc(void *context, size_t bytes)
{
    return elements(take_block(bytes, false));
}

static void *handler_calloc(void *context, size_t count, size_t itemsize)
{
    return elements(take_block(count * itemsize, true));
}

static void handler_free(void *context, void *data, size_t bytes)
{
    if (data)
        return_block((Holder *)data - 1);
}

static void *handler_realloc(void *context, void *data, size_t bytes)
{
    void *moved = handler_malloc(context, bytes);
    if (moved && data) {
        memcpy(moved, data, Py_MIN((int64_t)bytes, ((Holder *)data - 1)->capacity));
        handler_free(context, data, 0);
    }
    return moved;
}

int sot_memory_init(void)
{
    static PyDataMem_Handler handler = {
        "sot", 1, {NULL, handler_malloc, handler_calloc, handler_realloc, handler_free}};
    pthread_atfork(lock_cache, unlock_cache, unlock_cache);
    handler_capsule = PyCapsule_New(&handler, "mem_handler", NULL);
    return handler_capsule ? 0 : -1;
}
