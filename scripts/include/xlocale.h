/* A PostgreSQL built on an old glibc, as conda's is, includes this header. glibc has since dropped it. */
#include <locale.h>
