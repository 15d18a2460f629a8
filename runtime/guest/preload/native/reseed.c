// A Node addon whose one export makes OpenSSL draw a new seed from the kernel.
// JavaScript has no way to ask for that. It declares the little that it needs
// and links against nothing, so one build loads into every Node.

#include <stddef.h>

typedef void *env_t, *value_t;

int RAND_poll(void);
int napi_get_boolean(env_t, _Bool, value_t *);
int napi_create_function(env_t, const char *, size_t, value_t (*)(env_t, void *), void *, value_t *);

static value_t reseed(env_t env, void *call) {
  (void)call;
  value_t ok = NULL;
  napi_get_boolean(env, RAND_poll() == 1, &ok);
  return ok;
}

value_t napi_register_module_v1(env_t env, value_t exports) {
  napi_create_function(env, "reseed", 6, reseed, NULL, &exports);
  return exports;
}
