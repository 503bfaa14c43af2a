/* The saved list as JSON. */
#ifndef APILB_FORMAT_SAVED_LIST_H
#define APILB_FORMAT_SAVED_LIST_H

#include "policy/saved.h"

#define SAVED_LIST_VERSION 1
#define SAVED_LIST_NAME "servers.json"

/* Fills an empty list. On failure it stays empty. */
bool saved_list_parse(const char *text, size_t length, struct saved_list *list,
                      struct error *error);
/* Sorts the addresses, so that equal lists give equal text. */
void saved_list_print(struct saved_list *list, struct buffer *out);

#endif
