// A Node addon for the few things that JavaScript can't ask for. It declares the
// little that it needs and links against nothing, so one build loads into every Node.

#include <stddef.h>

typedef void *env_t, *value_t;

int RAND_poll(void);
int mlock(const void *, size_t);
int munlock(const void *, size_t);
// A Node or a C library that lacks one of these leaves it null.
__attribute__((weak)) int malloc_trim(size_t);
__attribute__((weak)) void *current_isolate(void) __asm__("_ZN2v87Isolate10GetCurrentEv");
__attribute__((weak)) void low_memory(void *) __asm__("_ZN2v87Isolate21LowMemoryNotificationEv");
int napi_create_function(env_t, const char *, size_t, value_t (*)(env_t, void *), void *, value_t *);
int napi_get_boolean(env_t, _Bool, value_t *);
int napi_get_cb_info(env_t, void *, size_t *, value_t *, value_t *, void **);
int napi_get_value_int64(env_t, value_t, long *);
int napi_set_named_property(env_t, value_t, const char *, value_t);

// reseed() makes OpenSSL draw a new seed from the kernel, and says whether it did.
static value_t reseed(env_t env, void *call) {
  (void)call;
  value_t ok = NULL;
  napi_get_boolean(env, RAND_poll() == 1, &ok);
  return ok;
}

// populate(start, end) maps a range's pages in. Unlike reading them, it can't fault.
static value_t populate(env_t env, void *call) {
  size_t count = 2;
  value_t args[2];
  long start = 0, end = 0;
  napi_get_cb_info(env, call, &count, args, NULL, NULL);
  napi_get_value_int64(env, args[0], &start);
  napi_get_value_int64(env, args[1], &end);
  mlock((void *)start, end - start);
  munlock((void *)start, end - start);
  return NULL;
}

// shrink() collects all garbage, and gives the freed pages back to the kernel.
static value_t shrink(env_t env, void *call) {
  (void)env, (void)call;
  if (current_isolate && low_memory) low_memory(current_isolate());
  if (malloc_trim) malloc_trim(0);
  return NULL;
}

value_t napi_register_module_v1(env_t env, value_t exports) {
  value_t function;
  napi_create_function(env, NULL, 0, reseed, NULL, &function);
  napi_set_named_property(env, exports, "reseed", function);
  napi_create_function(env, NULL, 0, populate, NULL, &function);
  napi_set_named_property(env, exports, "populate", function);
  napi_create_function(env, NULL, 0, shrink, NULL, &function);
  napi_set_named_property(env, exports, "shrink", function);
  return exports;
}
