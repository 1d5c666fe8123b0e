package modelbundler;

import java.lang.reflect.Array;
import java.util.Arrays;
import org.pytorch.executorch.DType;
import org.pytorch.executorch.EValue;
import org.pytorch.executorch.Tensor;

/** A copy of a tensor. What a method returns lies in its memory, which its next call overwrites. */
final class Values {
  final long[] shape;
  private final DType dtype;
  private final Object elements; // an array of the dtype's primitive, in row-major order

  private Values(DType dtype, Object elements, long[] shape) {
    this.dtype = dtype;
    this.elements = elements;
    this.shape = shape;
  }

  static Values of(Tensor tensor) {
    return new Values(tensor.dtype(), elementsOf(tensor), tensor.shape());
  }

  static EValue[] copies(EValue[] values) {
    EValue[] copies = values.clone();
    for (int i = 0; i < values.length; i++) {
      if (values[i].isTensor()) {
        copies[i] = of(values[i].toTensor()).toEValue();
      }
    }
    return copies;
  }

  private static Object elementsOf(Tensor tensor) {
    switch (tensor.dtype()) {
      case UINT8:
        return tensor.getDataAsUnsignedByteArray();
      case INT8:
        return tensor.getDataAsByteArray();
      case INT32:
        return tensor.getDataAsIntArray();
      case INT64:
        return tensor.getDataAsLongArray();
      case HALF:
        return tensor.getDataAsShortArray();
      case FLOAT:
        return tensor.getDataAsFloatArray();
      case DOUBLE:
        return tensor.getDataAsDoubleArray();
      default:
        throw unsupported(tensor.dtype());
    }
  }

  EValue toEValue() {
    switch (dtype) {
      case UINT8:
        return EValue.from(Tensor.fromBlobUnsigned((byte[]) elements, shape));
      case INT8:
        return EValue.from(Tensor.fromBlob((byte[]) elements, shape));
      case INT32:
        return EValue.from(Tensor.fromBlob((int[]) elements, shape));
      case INT64:
        return EValue.from(Tensor.fromBlob((long[]) elements, shape));
      case HALF:
        return EValue.from(Tensor.fromBlob((short[]) elements, shape));
      case FLOAT:
        return EValue.from(Tensor.fromBlob((float[]) elements, shape));
      case DOUBLE:
        return EValue.from(Tensor.fromBlob((double[]) elements, shape));
      default:
        throw unsupported(dtype);
    }
  }

  private static RuntimeException unsupported(DType dtype) {
    return new UnsupportedOperationException("Java cannot pass on a tensor of " + dtype);
  }

  /** Returns {@code size} positions of an axis from {@code start}, with zeros past its end. */
  Values slice(int axis, int start, int size) {
    Values slice = zeros(axis, size);
    copyTo(slice, axis, start, (int) Math.min(size, shape[axis] - start));
    return slice;
  }

  private Values zeros(int axis, int size) {
    long[] sizes = shape.clone();
    sizes[axis] = size;
    Class<?> primitive = elements.getClass().getComponentType();
    return new Values(dtype, Array.newInstance(primitive, product(sizes)), sizes);
  }

  private void copyTo(Values target, int axis, int from, int length) {
    int outer = product(Arrays.copyOfRange(shape, 0, axis));
    int inner = product(Arrays.copyOfRange(shape, axis + 1, shape.length));
    for (int i = 0; i < outer; i++) {
      int source = (i * (int) shape[axis] + from) * inner;
      int destination = i * (int) target.shape[axis] * inner;
      System.arraycopy(elements, source, target.elements, destination, length * inner);
    }
  }

  private static int product(long[] sizes) {
    return (int) Tensor.numel(sizes);
  }
}
