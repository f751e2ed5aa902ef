/* Twins of the Python functions that an uncontended read or write runs.
 *
 * The Python is the specification, and owns the state: this file has no type and no lock of its
 * own. Each twin changes the slots that its original does, in the same order, so it is safe for
 * the same reasons. When it meets anything unusual, it calls the original instead.
 */

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <structmember.h>

/* Only an internal header tells whether all of a dict's keys are strs. From 3.12 on, that header
 * needs most of the interpreter's others. */
#if PY_VERSION_HEX < 0x030C0000
#define Py_BUILD_CORE
#include <internal/pycore_dict.h>
#undef Py_BUILD_CORE
#define HAS_ONLY_STRS(dict) DK_IS_UNICODE(((PyDictObject *)(dict))->ma_keys)
#else
#define HAS_ONLY_STRS(dict) 0
#endif

/* The Python classes, and the slots of theirs that the twins use. `install` fills them in. */

#define CLASSES(X) \
    X(AgentRegistry) X(AgentView) X(CacheView) X(Courtesy) X(ExitLookup) X(Guard) X(Guarded) \
    X(Hold) X(Index) X(Indexes) X(Meter) X(RWCache) X(RawLock) X(Seat) X(Store) X(Table) X(Waiters)

#define FIELDS(X) \
    X(AgentRegistry, _cache) X(AgentView, _mapping) X(CacheView, _hold) X(CacheView, _table) \
    X(Courtesy, turn) X(Guarded, _read_guard) X(Guarded, _write_guard) \
    X(RWCache, _store_lock) X(RWCache, _store) X(RWCache, _store_table) \
    X(Guard, begin) X(Guard, by_hand) X(Guard, lock) X(Guard, timeout) X(Guard, wrap) \
    X(Guard, write) X(Hold, exit) X(Hold, failure) X(Hold, guard) X(Hold, held) X(Hold, on_end) \
    X(Hold, retired) X(Hold, seat) X(Hold, task) X(Hold, value) X(Hold, write) X(Index, buckets) \
    X(Indexes, by_name) X(Meter, longest_write) X(Meter, total_write) X(RawLock, courtesy) \
    X(RawLock, gate) X(RawLock, get_ident) X(RawLock, meter) X(RawLock, readers) \
    X(RawLock, seats) X(RawLock, stamp) X(RawLock, waiters) X(RawLock, written_from) \
    X(Seat, brief) X(Seat, garbage) X(Seat, looked_at) X(Seat, pending) X(Seat, spare) \
    X(Seat, writes) X(Store, bells) X(Store, generation) X(Store, listeners) X(Store, lock) \
    X(Store, table) X(Table, changing) X(Table, indexes) X(Table, items) X(Table, lent) \
    X(Table, entries) X(Waiters, bells) X(Waiters, readers) X(Waiters, writers)

/* Other objects that `install` is given, and names that are looked up often. */
#define GIVEN(X) X(PLACES) X(current_task) X(guards) X(modules) X(threading)
#define NAMES(X) \
    X(_get_running_loop) X(asyncio) X(get_ident) X(getcurrent) X(greenlet) X(offer) X(parent) \
    X(release_write) X(remove) X(seat) X(values) X(wake)

#define X(name) static PyTypeObject *name;
CLASSES(X)
#undef X
#define X(owner, name) static PyMemberDef owner##_##name;
FIELDS(X)
#undef X
#define X(name) static PyObject *name;
GIVEN(X)
#undef X
#define X(name) static PyObject *name_##name;
NAMES(X)
#undef X

static struct {
    PyObject *read, *write, *enter, *new_exit;
    PyObject *getitem, *get, *lookup, *setitem, *get_agent, *iterate;
} original;

#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define FAST(function) (PyCFunction)(void (*)(void))(function), METH_FASTCALL

/* Slots. `at` borrows: use it to compare, or where no other thread replaces the value. */

#define ADDRESS(object, field) ((PyObject **)((char *)(object) + (field).offset))

#ifdef Py_GIL_DISABLED
#define at(object, field) ((PyObject *)_Py_atomic_load_ptr(ADDRESS(object, field)))
#define FENCE() _Py_atomic_fence_seq_cst()
#define set(object, field, value) ((void)PyMember_SetOne((char *)(object), &(field), (value)))
#define take(object, field) \
    (at(object, field) ? PyMember_GetOne((const char *)(object), &(field)) : NULL)
#else
#define at(object, field) (*ADDRESS(object, field))
#define FENCE() ((void)0)
#define set(object, field, value) Py_XSETREF(at(object, field), Py_NewRef(value))
#define take(object, field) Py_XNewRef(at(object, field))
#endif

#define is_empty(object, field) (PyDict_GET_SIZE(at(object, field)) == 0)
#define length(object, field) PyList_GET_SIZE(at(object, field))

/* Return a new reference if `object` has that type. Otherwise drop it, and set no error. */
static inline PyObject *
only(PyTypeObject *type, PyObject *object)
{
    if (object && Py_IS_TYPE(object, type)) {
        return object;
    }
    Py_XDECREF(object);
    return NULL;
}

/* Store a new reference, or pass on the failure to make one. */
#define set_new(object, field, made) store_new((object), &(field), (made))
static inline int
store_new(PyObject *object, PyMemberDef *field, PyObject *made)
{
    if (!made) {
        return -1;
    }
    set(object, *field, made);
    Py_DECREF(made);
    return 0;
}

#if PY_VERSION_HEX < 0x030D0000
static inline int
PyDict_GetItemRef(PyObject *dict, PyObject *key, PyObject **found)
{
    *found = Py_XNewRef(PyDict_GetItemWithError(dict, key));
    return *found ? 1 : PyErr_Occurred() ? -1 : 0;
}

#define PyTime_t _PyTime_t
#define PyTime_MonotonicRaw(result) (*(result) = _PyTime_GetMonotonicClock())
#define LOCALS(thread) ((thread)->dict)
#else
#define LOCALS(thread) ((thread)->threading_local_key)
#endif

static inline double
now(void)
{
    PyTime_t nanoseconds;
    (void)PyTime_MonotonicRaw(&nanoseconds);
    return (double)nanoseconds / 1e9;
}

static int
check(PyObject *result)
{
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* list.remove. That would also free the storage of a list that it empties, which is slow. */
static inline int
remove_from(PyObject *list, PyObject *item)
{
#ifndef Py_GIL_DISABLED
    Py_ssize_t last = PyList_GET_SIZE(list) - 1;
    if (last >= 0 && PyList_GET_ITEM(list, last) == item) {
        Py_SET_SIZE(list, last);
        Py_DECREF(item);
        return 0;
    }
#endif
    return check(PyObject_CallMethodOneArg(list, name_remove, item));
}

static PyObject *
call_method(PyObject *function, PyObject *self, PyObject *const *args, Py_ssize_t count,
            PyObject *names)
{
    PyObject *method = PyMethod_New(function, self);
    PyObject *result = method ? PyObject_Vectorcall(method, args, (size_t)count, names) : NULL;
    Py_XDECREF(method);
    return result;
}

/* The lock: raw.py, holds.py and gil.py. Functions that return an int give -1 on an error. */

static inline PyObject *
seat_of(PyObject *lock)
{
    PyObject *seats = at(lock, RawLock_seats);
#ifndef Py_GIL_DISABLED
    /* A thread-local lookup costs a third of a read, so the last answer is remembered. It holds
     * until the thread ends and drops its locals, whose finalisers may still lock. Green threads
     * share one thread state, but they have another kind of local. */
    static PyObject *last_seats, *last_seat;
    static uint64_t last_thread;
    static void *last_locals;
    PyThreadState *thread = PyThreadState_Get();
    if (seats == last_seats && thread->id == last_thread && LOCALS(thread) == last_locals) {
        return Py_NewRef(last_seat);
    }
    PyObject *seat = PyObject_GetAttr(seats, name_seat);
    if (seat && strcmp(Py_TYPE(seats)->tp_base->tp_name, "_thread._local") == 0) {
        PyObject *old_seats = last_seats, *old_seat = last_seat;
        last_seats = Py_NewRef(seats), last_seat = Py_NewRef(seat);
        last_thread = thread->id, last_locals = LOCALS(thread);
        Py_XDECREF(old_seats);
        Py_XDECREF(old_seat);
    }
    return seat;
#else
    return PyObject_GetAttr(seats, name_seat);
#endif
}

static int
wake(PyObject *lock)
{
    PyObject *waiters = at(lock, RawLock_waiters);
    FENCE();
    return is_empty(waiters, Waiters_bells) ? 0
                                            : check(PyObject_CallMethodNoArgs(waiters, name_wake));
}

static void
abandon(PyObject *hold)
{
    set(hold, Hold_retired, Py_True);
    set(hold, Hold_failure, PyExc_BaseException);
}

static int
offer_gil(PyObject *lock, PyObject *seat)
{
#ifndef Py_GIL_DISABLED
    PyObject *courtesy = at(lock, RawLock_courtesy);
    double turn = PyFloat_AS_DOUBLE(at(courtesy, Courtesy_turn));
    if (turn == Py_HUGE_VAL || now() - PyFloat_AS_DOUBLE(at(seat, Seat_looked_at)) < turn) {
        return 0;
    }
#endif
    return check(PyObject_CallMethodOneArg(at(lock, RawLock_courtesy), name_offer, seat));
}

/* Return `sys.modules[module].name()`, or None if that module is not there, or half there. */
static inline PyObject *
ask(PyObject *module_name, PyObject *name, PyObject *_Atomic *known)
{
    PyObject *module, *function = *known;
    if (!function && PyDict_GetItemRef(modules, module_name, &module) > 0) {
        if (PyModule_Check(module)
            && PyDict_GetItemRef(PyModule_GetDict(module), name, &function) > 0) {
            *known = function;
        }
        Py_DECREF(module);
    }
    return function ? PyObject_CallNoArgs(function) : PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* current_task(), which is called only if there is a task to find. */
static PyObject *
find_task(void)
{
    static PyObject *_Atomic getcurrent, *_Atomic get_running_loop;
    PyObject *sign = ask(name_greenlet, name_getcurrent, &getcurrent);
    if (sign && sign != Py_None) {
        Py_SETREF(sign, PyObject_GetAttr(sign, name_parent));
    }
    if (sign == Py_None) {
        Py_SETREF(sign, ask(name_asyncio, name__get_running_loop, &get_running_loop));
    }
    if (sign && sign != Py_None) {
        Py_SETREF(sign, PyObject_CallNoArgs(current_task));
    }
    return sign;
}

static inline int
looks_free(PyObject *lock)
{
    PyObject *waiters = at(lock, RawLock_waiters);
    return !length(lock, RawLock_gate) && !length(lock, RawLock_readers)
           && is_empty(waiters, Waiters_writers) && is_empty(waiters, Waiters_readers);
}

static int
release_in_python(PyObject *lock, PyObject *hold)
{
    if (check(PyObject_CallMethodOneArg(lock, name_release_write, hold)) < 0) {
        abandon(hold);
        return -1;
    }
    return 0;
}

/* RawLock.try_write, for a lock that looks free. Unless it gives 1, nothing is left to release. */
static int
try_write(PyObject *lock, PyObject *seat, PyObject *hold)
{
    if (PyList_Append(at(seat, Seat_writes), hold) < 0
        || PyList_Append(at(lock, RawLock_gate), seat) < 0) {
        abandon(hold);
        return -1;
    }
    FENCE();
    if (length(lock, RawLock_gate) == 1) {
        set(lock, RawLock_stamp, Py_None);
        FENCE();
        if (!length(lock, RawLock_readers)) {
            if (set_new(lock, RawLock_written_from, PyFloat_FromDouble(now())) < 0) {
                abandon(hold);
                return -1;
            }
            set(hold, Hold_held, Py_True);
            return 1;
        }
    }
    return release_in_python(lock, hold);
}

static int
release_write(PyObject *lock, PyObject *seat, PyObject *hold)
{
    PyObject *meter = at(lock, RawLock_meter);
    if (length(seat, Seat_writes) > 1 || length(seat, Seat_garbage)) {
        return release_in_python(lock, hold);
    }
    double seconds = now() - PyFloat_AS_DOUBLE(at(lock, RawLock_written_from));
    double total = PyFloat_AS_DOUBLE(at(meter, Meter_total_write)) + seconds;
    if ((seconds > PyFloat_AS_DOUBLE(at(meter, Meter_longest_write))
         && set_new(meter, Meter_longest_write, PyFloat_FromDouble(seconds)) < 0)
        || set_new(meter, Meter_total_write, PyFloat_FromDouble(total)) < 0) {
        abandon(hold);
        return -1;
    }
    set(hold, Hold_held, Py_False);
    set(lock, RawLock_stamp, at(meter, Meter_total_write)); /* a new object, at no cost */
    if (remove_from(at(lock, RawLock_gate), seat) < 0
        || remove_from(at(seat, Seat_writes), hold) < 0) {
        abandon(hold);
        return -1;
    }
    return wake(lock);
}

/* Blocks: guards.py */

static PyObject *
shared_guard(PyObject *self, PyMemberDef *field, PyObject *function, PyObject *const *args,
             Py_ssize_t count, PyObject *names)
{
    PyObject *guard = count || names ? NULL : only(Guard, take(self, *field));
    if (guard && at(guard, Guard_by_hand) == Py_False) {
        return guard;
    }
    Py_XDECREF(guard);
    return call_method(function, self, args, count, names);
}

static PyObject *
twin_read(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    return shared_guard(self, &Guarded__read_guard, original.read, args, count, names);
}

static PyObject *
twin_write(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    return shared_guard(self, &Guarded__write_guard, original.write, args, count, names);
}

/* Guard.look_up_exit, as the `__get__` of the descriptor that calls it. */
static PyObject *
twin_look_up_exit(PyObject *descriptor, PyObject *guard, PyObject *owner)
{
    if (!guard || !Py_IS_TYPE(guard, Guard) || !at(guard, Guard_lock)) {
        return PyProperty_Type.tp_descr_get(descriptor, guard, owner);
    }
    PyObject *seat = seat_of(at(guard, Guard_lock)), *result;
    if (!seat) {
        return NULL;
    }
    PyObject *hold = at(seat, Seat_spare);
    if (hold != Py_None && at(hold, Hold_guard) == Py_None && at(hold, Hold_retired) == Py_False
        && at(hold, Hold_exit) != Py_None && Py_REFCNT(at(hold, Hold_exit)) == 1) {
        set(hold, Hold_guard, guard);
        set(hold, Hold_write, at(guard, Guard_write));
        result = take(hold, Hold_exit);
        set(seat, Seat_pending, hold);
    }
    else {
        result = PyProperty_Type.tp_descr_get(descriptor, guard, owner);
    }
    Py_DECREF(seat);
    return result;
}

static int
leave_read(PyObject *lock, PyObject *hold)
{
    set(hold, Hold_held, Py_False);
    set(hold, Hold_value, Py_None);
    if (remove_from(at(lock, RawLock_readers), hold) < 0) {
        abandon(hold);
        return -1;
    }
    FENCE();
    return !length(lock, RawLock_readers) && wake(lock) < 0 ? -1 : 1;
}

static int
enter_read(PyObject *lock, PyObject *hold)
{
    if (length(lock, RawLock_gate) || !is_empty(at(lock, RawLock_waiters), Waiters_writers)) {
        return 0;
    }
    if (PyList_Append(at(lock, RawLock_readers), hold) < 0) {
        return -1;
    }
    FENCE();
    if (at(lock, RawLock_stamp) == Py_None) {
        return leave_read(lock, hold) < 0 ? -1 : 0; /* the original starts afresh */
    }
    set(hold, Hold_held, Py_True);
    return 1;
}

static int
enter_write(PyObject *lock, PyObject *seat, PyObject *hold, PyObject *task)
{
    PyObject *get_ident;
    if (PyDict_GetItemRef(PyModule_GetDict(threading), name_get_ident, &get_ident) < 0) {
        return -1;
    }
    int patched_since = get_ident != at(lock, RawLock_get_ident);
    Py_XDECREF(get_ident);
    if (patched_since || length(seat, Seat_writes) || !looks_free(lock)) {
        return 0;
    }
    set(hold, Hold_task, task);
    return try_write(lock, seat, hold);
}

static int
has_statement(PyObject *hold, PyObject *guard)
{
    return hold != Py_None && at(hold, Hold_guard) == guard && at(hold, Hold_exit) != Py_None
           && Py_REFCNT(at(hold, Hold_exit)) > 1;
}

static PyObject *
begin_block(PyObject *guard, PyObject *hold)
{
    PyObject *begin = at(guard, Guard_begin), *wrap = at(guard, Guard_wrap);
    PyObject *value = begin == Py_None ? Py_NewRef(Py_None) : PyObject_CallOneArg(begin, hold);
    if (value && wrap != Py_None) {
        Py_SETREF(value, PyObject_CallOneArg(wrap, value));
    }
    if (!value) {
        abandon(hold);
    }
    return value;
}

static PyObject *
twin_enter(PyObject *guard, PyObject *Py_UNUSED(nothing))
{
    PyObject *lock = at(guard, Guard_lock), *task = NULL, *result = NULL;
    int write = at(guard, Guard_write) == Py_True, bare = at(guard, Guard_begin) == Py_None;
    if (!bare && at(guard, Guard_timeout) != Py_None) {
        return PyObject_CallOneArg(original.enter, guard);
    }
    PyObject *seat = seat_of(lock);
    /* First whatever can run Python code, and with it a signal handler that uses the lock. */
    if (seat && (write ? (task = find_task()) != NULL : bare || offer_gil(lock, seat) == 0)) {
        PyObject *hold = take(seat, Seat_pending);
        int entered = !has_statement(hold, guard) ? 0
                      : write                     ? enter_write(lock, seat, hold, task)
                                                  : enter_read(lock, hold);
        if (entered > 0) {
            set(seat, Seat_pending, Py_None);
            result = begin_block(guard, hold);
        }
        else if (entered == 0) {
            result = PyObject_CallOneArg(original.enter, guard);
        }
        Py_DECREF(hold);
    }
    Py_XDECREF(task);
    Py_XDECREF(seat);
    return result;
}

static int
leave_write(PyObject *lock, PyObject *hold)
{
    PyObject *seat = seat_of(lock);
    if (!seat) {
        abandon(hold);
        return -1;
    }
    int left = seat == at(hold, Hold_seat) && length(seat, Seat_writes) == 1
               && at(hold, Hold_on_end) == Py_None && at(hold, Hold_task) == Py_None;
    if (left && release_write(lock, seat, hold) < 0) {
        left = -1;
    }
    Py_DECREF(seat);
    return left;
}

/* `bound` has the lock, the hold and the original exit. */
static PyObject *
twin_leave(PyObject *bound, PyObject *const *args, Py_ssize_t count)
{
    PyObject *lock = PyTuple_GET_ITEM(bound, 0), *hold = PyTuple_GET_ITEM(bound, 1);
    int left = 0;
    if (count == 3 && at(hold, Hold_held) == Py_True && at(hold, Hold_retired) == Py_False
        && hold == at(at(hold, Hold_seat), Seat_spare)) {
        left = at(hold, Hold_write) == Py_True ? leave_write(lock, hold) : leave_read(lock, hold);
    }
    if (left == 0) {
        return PyObject_Vectorcall(PyTuple_GET_ITEM(bound, 2), args, (size_t)count, NULL);
    }
    if (left < 0) {
        return NULL;
    }
    set(hold, Hold_guard, Py_None);
    Py_RETURN_NONE;
}

static PyObject *
twin_new_exit(PyObject *Py_UNUSED(module), PyObject *args)
{
    static PyMethodDef leave = {"leave", FAST(twin_leave), NULL};
    PyObject *lock, *hold, *result = NULL;
    if (PyArg_ParseTuple(args, "O!O!", RawLock, &lock, Hold, &hold)) {
        result = Py_BuildValue("OON", lock, hold, PyObject_Call(original.new_exit, args, NULL));
    }
    if (result) {
        Py_SETREF(result, PyCFunction_New(&leave, result));
    }
    return result;
}

/* Views: the constructors of CacheView and AgentView, and the loop over an AgentView */

static PyObject *
allocate(PyObject *type, size_t flags, PyObject *names, Py_ssize_t wanted)
{
    if (names || PyVectorcall_NARGS(flags) != wanted) {
        return PyErr_Format(PyExc_TypeError, "only read() makes a %R", type);
    }
    return PyType_GenericAlloc((PyTypeObject *)type, 0);
}

static PyObject *
twin_new_view(PyObject *type, PyObject *const *args, size_t flags, PyObject *names)
{
    PyObject *view = allocate(type, flags, names, 2);
    if (view && !(Py_IS_TYPE(args[0], Table) && Py_IS_TYPE(args[1], Hold))) {
        Py_DECREF(view);
        return PyErr_Format(PyExc_TypeError, "only read() makes a %R", type);
    }
    if (view) {
        set(view, CacheView__table, args[0]);
        set(view, CacheView__hold, args[1]);
        set(args[1], Hold_value, view);
    }
    return view;
}

static PyObject *
twin_new_agent_view(PyObject *type, PyObject *const *args, size_t flags, PyObject *names)
{
    PyObject *agents = allocate(type, flags, names, 1);
    if (agents) {
        set(agents, AgentView__mapping, args[0]);
    }
    return agents;
}

static PyObject *
twin_iterate(PyObject *agents)
{
    PyObject *view = at(agents, AgentView__mapping);
    if (!view || !Py_IS_TYPE(view, CacheView) || at(at(view, CacheView__hold), Hold_value) != view
        || at(at(view, CacheView__table), Table_changing) != Py_False) {
        return PyObject_CallOneArg(original.iterate, agents);
    }
    PyObject *table = at(view, CacheView__table), *result = take(table, Table_items);
    Py_SETREF(result, PyObject_CallMethodNoArgs(result, name_values));
    if (result) {
        Py_SETREF(result, PyObject_GetIter(result));
        set(table, Table_lent, Py_True);
    }
    return result;
}

/* The cache: cache.py and store.py */

enum { FAILED = -1, ABSENT, FOUND, UNSURE };
typedef int (*Read)(PyObject *table, PyObject *const *args, PyObject **result);

static inline int
is_usable(PyObject *lock, PyObject *table)
{
    return lock && table && Py_IS_TYPE(lock, RawLock) && Py_IS_TYPE(table, Table);
}

/* Borrow the cache's dict if finding `key` in it is one atomic step, so that no second look at the
 * stamp is needed. It is so for a str among strs: no Python code runs, and the GIL stays ours. */
static inline PyObject *
items_for_one_step(PyObject *cache, PyObject *key)
{
    PyObject *lock = at(cache, RWCache__store_lock), *table = at(cache, RWCache__store_table);
    return is_usable(lock, table) && at(lock, RawLock_stamp) != Py_None
                   && PyUnicode_CheckExact(key) && HAS_ONLY_STRS(at(table, Table_items))
               ? at(table, Table_items)
               : NULL;
}

/* Store.peek, short of its second try. */
static inline int
peek(PyObject *cache, Read read, PyObject *const *args, PyObject **result)
{
    PyObject *lock = at(cache, RWCache__store_lock), *table = at(cache, RWCache__store_table);
    if (UNLIKELY(!is_usable(lock, table))) {
        return UNSURE;
    }
    PyObject *stamp = take(lock, RawLock_stamp);
    int outcome = UNLIKELY(stamp == Py_None) ? UNSURE : read(table, args, result);
    FENCE();
    /* A key's own code may have run, and even have replaced the borrowed lock. */
    if (UNLIKELY(lock != at(cache, RWCache__store_lock) || stamp != at(lock, RawLock_stamp))
        && outcome != FAILED) {
        Py_CLEAR(*result);
        outcome = UNSURE;
    }
    Py_DECREF(stamp);
    return outcome;
}

static inline int
read_key(PyObject *table, PyObject *const *key, PyObject **value)
{
    PyObject *items = take(table, Table_items);
    int outcome = PyDict_GetItemRef(items, *key, value);
    Py_DECREF(items);
    return outcome;
}

static inline int
peek_key(PyObject *cache, PyObject *const *key, PyObject **value)
{
    PyObject *items = items_for_one_step(cache, *key);
    return items ? PyDict_GetItemRef(items, *key, value) : peek(cache, read_key, key, value);
}

/* Kept out of line, so that a read in one step needs no stack frame. */
Py_NO_INLINE static PyObject *
getitem_by_peeking(PyObject *cache, PyObject *key)
{
    PyObject *value = NULL;
    int outcome = peek(cache, read_key, &key, &value);
    if (outcome == UNSURE) {
        return call_method(original.getitem, cache, &key, 1, NULL);
    }
    PyObject *error = outcome == ABSENT ? PyObject_CallOneArg(PyExc_KeyError, key) : NULL;
    if (error) {
        PyErr_SetObject(PyExc_KeyError, error);
        Py_DECREF(error);
    }
    return value;
}

static PyObject *
twin_getitem(PyObject *cache, PyObject *key)
{
    PyObject *items = items_for_one_step(cache, key);
    return items ? PyDict_Type.tp_as_mapping->mp_subscript(items, key)
                 : getitem_by_peeking(cache, key);
}

static PyObject *
twin_get(PyObject *cache, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    PyObject *value = NULL;
    int outcome = names || count < 1 || count > 2 ? UNSURE : peek_key(cache, args, &value);
    return outcome == UNSURE   ? call_method(original.get, cache, args, count, names)
           : outcome == ABSENT ? Py_NewRef(count == 2 ? args[1] : Py_None)
                               : value;
}

static PyObject *
twin_get_agent(PyObject *registry, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    PyObject *cache = only(RWCache, take(registry, AgentRegistry__cache)), *agent = NULL;
    int outcome = UNLIKELY(!cache || names || count != 1) ? UNSURE : peek_key(cache, args, &agent);
    Py_XDECREF(cache);
    return outcome == UNSURE   ? call_method(original.get_agent, registry, args, count, names)
           : outcome == ABSENT ? Py_NewRef(Py_None)
                               : agent;
}

/* Table.lookup, for a bucket that is a tuple. */
static int
read_bucket(PyObject *table, PyObject *const *args, PyObject **values)
{
    PyObject *indexes = take(table, Table_indexes), *index, *bucket = NULL;
    int outcome = PyDict_GetItemRef(at(indexes, Indexes_by_name), args[0], &index);
    if (outcome == FOUND) {
        outcome = PyDict_GetItemRef(at(index, Index_buckets), args[1], &bucket);
        if (outcome != FAILED) {
            outcome = bucket && !PyTuple_CheckExact(bucket) ? UNSURE
                      : (*values = PyList_New(0))           ? FOUND
                                                            : FAILED;
        }
    }
    for (Py_ssize_t i = 0; outcome == FOUND && bucket && i < PyTuple_GET_SIZE(bucket); i++) {
        PyObject *key = PyTuple_GET_ITEM(bucket, i), *value;
        outcome = read_key(table, &key, &value);
        if (outcome == FOUND && PyList_Append(*values, value) < 0) {
            outcome = FAILED;
        }
        Py_XDECREF(value);
    }
    if (outcome != FOUND) {
        Py_CLEAR(*values);
    }
    Py_XDECREF(bucket);
    Py_XDECREF(index);
    Py_DECREF(indexes);
    return outcome;
}

static PyObject *
twin_lookup(PyObject *cache, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    PyObject *store = names || count != 2 ? NULL : only(Store, take(cache, RWCache__store));
    if (store) {
        PyObject *lock = at(store, Store_lock), *seat = seat_of(lock), *values = NULL;
        int outcome = !seat || offer_gil(lock, seat) < 0 ? FAILED
                                                         : peek(cache, read_bucket, args, &values);
        Py_XDECREF(seat);
        Py_DECREF(store);
        if (outcome == FOUND || outcome == FAILED) {
            return values;
        }
    }
    return call_method(original.lookup, cache, args, count, names);
}

static inline int
is_plain(PyObject *store)
{
    return is_empty(store, Store_listeners) && is_empty(store, Store_bells)
           && at(at(store, Store_table), Table_lent) == Py_False;
}

/* The middle of Store.try_put. */
static int
put_unlogged(PyObject *store, PyObject *key, PyObject *value, PyObject **old)
{
    PyObject *table = at(store, Store_table);
    PyObject *generation = PyLong_FromLongLong(PyLong_AsLongLong(at(store, Store_generation)) + 1);
    if (!generation) {
        return -1;
    }
    set(table, Table_changing, Py_True);
    int outcome = PyDict_GetItemRef(at(table, Table_items), key, old);
    if (outcome == ABSENT) {
        PyObject *entry = Py_BuildValue("NO()", PyIter_Next(PLACES), key);
        outcome = entry ? PyDict_SetItem(at(table, Table_entries), key, entry) : FAILED;
        Py_XDECREF(entry);
    }
    if (outcome != FAILED && (outcome = PyDict_SetItem(at(table, Table_items), key, value)) == 0) {
        set(store, Store_generation, generation);
    }
    set(table, Table_changing, Py_False);
    Py_DECREF(generation);
    return outcome;
}

/* Store.try_put */
static int
try_put(PyObject *store, PyObject *seat, PyObject *key, PyObject *value)
{
    PyObject *lock = at(store, Store_lock), *old = NULL;
    PyObject *indexes = take(at(store, Store_table), Table_indexes), *hold = take(seat, Seat_brief);
    int done = is_empty(indexes, Indexes_by_name) && is_plain(store) && hold != Py_None
               && at(hold, Hold_failure) == Py_None && !length(seat, Seat_writes)
               && looks_free(lock);
    if (done && (done = try_write(lock, seat, hold)) > 0) {
        done = !is_plain(store) ? 0 : put_unlogged(store, key, value, &old) < 0 ? -1 : 1;
        if (done < 0) { /* the key's hash or comparison raised, and that error must stand */
            PyObject *kind, *error, *trace;
            PyErr_Fetch(&kind, &error, &trace);
            (void)release_write(lock, seat, hold);
            PyErr_Restore(kind, error, trace);
        }
        else if (release_write(lock, seat, hold) < 0) {
            done = -1;
        }
    }
    Py_DECREF(hold);
    Py_DECREF(indexes);
    Py_XDECREF(old); /* after the release, since it may have a finaliser */
    return done;
}

static PyObject *
twin_setitem(PyObject *cache, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    PyObject *store = names || count != 2 ? NULL : only(Store, take(cache, RWCache__store));
    int done = 0;
    if (store) {
        PyObject *seat = seat_of(at(store, Store_lock));
        done = seat ? try_put(store, seat, args[0], args[1]) : -1;
        Py_XDECREF(seat);
        Py_DECREF(store);
    }
    return done < 0 ? NULL
           : done   ? Py_NewRef(Py_None)
                    : call_method(original.setitem, cache, args, count, names);
}

/* Putting the twins in place */

#define SAME_AS "\n--\n\n"

static struct {
    PyTypeObject **owner;
    PyObject **original;
    PyMethodDef twin;
} methods[] = {
    {&Guarded, &original.read, {"read", FAST(twin_read) | METH_KEYWORDS,
        "read($self, /, timeout=None)" SAME_AS "Share the lock for a `with` block."}},
    {&Guarded, &original.write, {"write", FAST(twin_write) | METH_KEYWORDS,
        "write($self, /, timeout=None)" SAME_AS "Hold the lock alone for a `with` block."}},
    {&Guard, &original.enter, {"__enter__", twin_enter, METH_NOARGS, NULL}},
    {&RWCache, &original.get, {"get", FAST(twin_get) | METH_KEYWORDS,
        "get($self, /, key, default=None)" SAME_AS "Return the value of `key`, or `default`."}},
    {&RWCache, &original.lookup, {"lookup", FAST(twin_lookup) | METH_KEYWORDS,
        "lookup($self, /, index, key)" SAME_AS "Return the values filed under `key`."}},
    {&RWCache, &original.setitem, {"__setitem__", FAST(twin_setitem) | METH_KEYWORDS, NULL}},
    {&AgentRegistry, &original.get_agent, {"get", FAST(twin_get_agent) | METH_KEYWORDS,
        "get($self, /, agent_id)" SAME_AS "Return the agent with this id, or None."}},
};

static PyMethodDef new_exit = {"new_exit", twin_new_exit, METH_VARARGS, NULL};

static int
replace(void *owner, const char *name, PyObject **kept, PyObject *twin)
{
    int failed = !twin || !(*kept = PyObject_GetAttrString(owner, name))
                 || PyObject_SetAttrString(owner, name, twin) < 0;
    Py_XDECREF(twin);
    return -failed;
}

/* A special method in the form that a C type's have, so that Python calls it directly. */
static int
replace_special(PyTypeObject *owner, const char *name, PyObject **kept, void *function)
{
    PyObject *model = PyObject_GetAttrString((PyObject *)&PyDictProxy_Type, name);
    if (!model) {
        return -1;
    }
    PyObject *twin = PyDescr_NewWrapper(owner, ((PyWrapperDescrObject *)model)->d_base, function);
    Py_DECREF(model);
    return replace(owner, name, kept, twin);
}

static int
find_field(PyTypeObject *owner, const char *name, PyMemberDef *field)
{
    PyObject *descriptor = PyObject_GetAttrString((PyObject *)owner, name);
    if (descriptor && !Py_IS_TYPE(descriptor, &PyMemberDescr_Type)) {
        PyErr_Format(PyExc_TypeError, "%s.%s is not a slot", owner->tp_name, name);
    }
    else if (descriptor) {
        *field = *((PyMemberDescrObject *)descriptor)->d_member;
    }
    Py_XDECREF(descriptor);
    return PyErr_Occurred() ? -1 : 0;
}

static PyObject *
install(PyObject *Py_UNUSED(module), PyObject *given)
{
    if (guards) {
        Py_RETURN_FALSE; /* the twins serve one set of classes, and so one interpreter */
    }
#define X(name) if (!(name = (void *)PyMapping_GetItemString(given, #name))) return NULL;
    CLASSES(X) GIVEN(X)
#undef X
#define X(owner, name) if (find_field(owner, #name, &owner##_##name) < 0) return NULL;
    FIELDS(X)
#undef X
#define X(name) if (!(name_##name = PyUnicode_InternFromString(#name))) return NULL;
    NAMES(X)
#undef X
    for (size_t i = 0; i < Py_ARRAY_LENGTH(methods); i++) {
        PyTypeObject *owner = *methods[i].owner;
        PyObject *twin = PyDescr_NewMethod(owner, &methods[i].twin);
        if (replace(owner, methods[i].twin.ml_name, methods[i].original, twin) < 0) {
            return NULL;
        }
    }
    if (replace(guards, "new_exit", &original.new_exit, PyCFunction_New(&new_exit, NULL)) < 0
        || replace_special(RWCache, "__getitem__", &original.getitem, (void *)twin_getitem) < 0
        || replace_special(AgentView, "__iter__", &original.iterate, (void *)twin_iterate) < 0) {
        return NULL;
    }
    ExitLookup->tp_descr_get = twin_look_up_exit;
    CacheView->tp_vectorcall = twin_new_view;
    AgentView->tp_vectorcall = twin_new_agent_view;
    Py_RETURN_TRUE;
}

static PyMethodDef functions[] = {{"install", install, METH_O, NULL}, {NULL, NULL, 0, NULL}};

static PyModuleDef_Slot module_slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "rwcache._speedups", .m_methods = functions,
    .m_slots = module_slots,
};

PyMODINIT_FUNC
PyInit__speedups(void)
{
    return PyModuleDef_Init(&definition);
}
