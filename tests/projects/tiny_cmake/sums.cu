#include <Python.h>
#include <cuda.h>
#include <png.h>

#include "constant.h"   // fetched by CMake
#include "generated.h"  // written before the build
#include "table.h"      // from an archive

extern "C" int c10_seven();

__global__ void fill(int *out) { *out = GENERATED; }

static PyObject *total(PyObject *, PyObject *) {
    int driver = 0;
    cuDriverGetVersion(&driver);
    return PyLong_FromLong(png_access_version_number() ? GENERATED + CONSTANT + TABLE + c10_seven() : 0);
}

static PyMethodDef methods[] = {{"total", total, METH_NOARGS, nullptr}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "sums", nullptr, -1, methods};

PyMODINIT_FUNC PyInit_sums() { return PyModule_Create(&module); }
