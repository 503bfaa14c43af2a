/* Text that people write and libyaml refuses: fixes where the meaning is clear, else hints. */
#ifndef APILB_CONFIG_YAML_TEXT_H
#define APILB_CONFIG_YAML_TEXT_H

#include "base/error.h"

/* Rewrites, in place and keeping line numbers, the harmless things that libyaml refuses: stray
 * tabs, and JSON's surrogate pairs and // comment lines. On error: false, with the cause and
 * its *line. */
bool yaml_text_prepare(char *text, unsigned *line, struct error *error);
/* The likely reason for a syntax error on a line, as ": ADVICE", or "". */
const char *yaml_text_hint(const char *text, unsigned line);

#endif
