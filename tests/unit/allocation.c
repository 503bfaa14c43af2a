/* Makes allocations fail. The linker's --wrap sends apilb's calls here, but not its libraries'. */
#include "unit.h"

#include <jansson.h>

static struct {
    size_t successes, failures;
    bool failed;
} plan;

static bool is_allowed(void)
{
    if (!plan.failures)
        return true;
    if (plan.successes) {
        plan.successes--;
        return true;
    }
    plan.failures--;
    plan.failed = true;
    return false;
}

#define WRAP(name, parameters, arguments)                                                          \
    void *__real_##name parameters;                                                                \
    void *__wrap_##name parameters;                                                                \
    void *__wrap_##name parameters                                                                 \
    {                                                                                              \
        return is_allowed() ? __real_##name arguments : NULL;                                      \
    }

WRAP(malloc, (size_t size), (size))
WRAP(calloc, (size_t count, size_t size), (count, size))
WRAP(realloc, (void *block, size_t size), (block, size))
WRAP(reallocarray, (void *block, size_t count, size_t size), (block, count, size))
WRAP(strdup, (const char *text), (text))
WRAP(strndup, (const char *text, size_t size), (text, size))

void fail_allocations(size_t successes, size_t failures)
{
    json_set_alloc_funcs(__real_malloc, free); /* in a static link, jansson is wrapped too */
    plan.successes = successes;
    plan.failures = failures;
    plan.failed = false;
}

bool allow_allocations(void)
{
    plan.failures = 0;
    return plan.failed;
}

void assert_survives_no_memory(bool (*attempt)(struct error *error))
{
    for (size_t successes = 0;; successes++) {
        struct error error = {""};
        fail_allocations(successes, 1);
        bool succeeded = attempt(&error);
        if (!allow_allocations()) {
            ck_assert_msg(succeeded && successes, "no allocation was failed: %s", error.text);
            return;
        }
        ck_assert_msg(!succeeded, "the failure of allocation %zu went unnoticed", successes);
        assert_contains(error.text, "out of memory");
    }
}
