#pragma once

/* Marks the symbols that libunjam.so exports; everything else in it is hidden. */
#define UNJAM_API __attribute__((visibility("default")))
