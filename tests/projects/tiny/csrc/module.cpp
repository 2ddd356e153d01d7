// Small headers only: <torch/extension.h> would take half a minute to compile.
#include <Python.h>
#include <c10/core/Device.h>
#include <c10/util/Exception.h>

void launch_scale(float *data, int count);
void launch_shift(float *data, int count);

static PyObject *launch(PyObject *, PyObject *arguments) {
    unsigned long long address;
    int count;
    if (!PyArg_ParseTuple(arguments, "Ki", &address, &count)) return nullptr;
    TORCH_CHECK(count > 0, "count must be positive");
    launch_scale(reinterpret_cast<float *>(address), count);
    launch_shift(reinterpret_cast<float *>(address), count);
    Py_RETURN_NONE;
}

static PyObject *device_name(PyObject *, PyObject *) {
    return PyUnicode_FromString(c10::Device(c10::kCUDA, 1).str().c_str());
}

static PyMethodDef methods[] = {
    {"launch", launch, METH_VARARGS, nullptr},
    {"device_name", device_name, METH_NOARGS, nullptr},
    {},
};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, methods};

PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&module); }
