/* How the user names a model on the hub. */
#ifndef CTL_PULL_SOURCE_H
#define CTL_PULL_SOURCE_H

/* Cuts `source` down to OWNER/REPO, and returns it. It may be the address of the repository's page
 * or of a file's, whose path then takes the place of the quantisation. *out_quant points into
 * `source` too, or is NULL. */
char *source_split(char *source, const char **out_quant);

#endif
