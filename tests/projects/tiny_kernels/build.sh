# For one target, which it takes from the same variable as torch's own build support.
sm=${TORCH_CUDA_ARCH_LIST%.*}${TORCH_CUDA_ARCH_LIST#*.}
for name in scale shift; do
    nvcc -gencode="arch=compute_$sm,code=sm_$sm" -Xcompiler -fPIC -Ithird_party/common \
        -c "$name.cu" -o "$name.o"
done
g++ -shared scale.o shift.o -L"$CUDA_HOME/lib64" -lcudart -o tiny_ext/_C.so
