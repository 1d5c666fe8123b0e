package modelbundler;

import java.lang.reflect.Array;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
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

  Values reshaped(long... sizes) {
    return new Values(dtype, elements, sizes);
  }

  int count() {
    return Array.getLength(elements);
  }

  /** Returns {@code size} positions of an axis from {@code start}, with zeros past its end. */
  Values slice(int axis, int start, int size) {
    Values slice = zeros(axis, size);
    copyTo(slice, axis, start, 0, (int) Math.min(size, shape[axis] - start));
    return slice;
  }

  /** Joins what each output was in each call, by the rules in model-bundler's docs/format.md. */
  static EValue[] joinEach(List<EValue[]> calls) {
    EValue[] joined = new EValue[calls.get(0).length];
    for (int i = 0; i < joined.length; i++) {
      List<Values> parts = new ArrayList<>();
      for (EValue[] outputs : calls) {
        parts.add(of(outputs[i].toTensor()));
      }
      joined[i] = join(parts).toEValue();
    }
    return joined;
  }

  private static Values join(List<Values> parts) {
    long[] first = parts.get(0).shape;
    int axis = 0;
    int varying = 0;
    for (int i = 0; i < first.length; i++) {
      if (varies(parts, i)) {
        axis = i;
        varying++;
      }
    }
    boolean batchOfOne = first.length > 1 && first[0] == 1;
    Values[] pieces = parts.toArray(new Values[0]);
    for (int i = 0; i < pieces.length; i++) {
      if (varying > 1) {
        pieces[i] = pieces[i].reshaped(pieces[i].count());
      } else if (varying == 0 && !batchOfOne) {
        pieces[i] = pieces[i].reshaped(withFirstAxis(first));
      }
    }
    return concatenate(pieces, varying == 1 ? axis : 0);
  }

  private static boolean varies(List<Values> parts, int axis) {
    for (Values part : parts) {
      if (part.shape[axis] != parts.get(0).shape[axis]) {
        return true;
      }
    }
    return false;
  }

  private static long[] withFirstAxis(long[] shape) {
    long[] longer = new long[shape.length + 1];
    longer[0] = 1;
    System.arraycopy(shape, 0, longer, 1, shape.length);
    return longer;
  }

  private static Values concatenate(Values[] pieces, int axis) {
    int length = 0;
    for (Values piece : pieces) {
      length += (int) piece.shape[axis];
    }
    Values whole = pieces[0].zeros(axis, length);
    int end = 0;
    for (Values piece : pieces) {
      piece.copyTo(whole, axis, 0, end, (int) piece.shape[axis]);
      end += (int) piece.shape[axis];
    }
    return whole;
  }

  private Values zeros(int axis, int size) {
    long[] sizes = shape.clone();
    sizes[axis] = size;
    Class<?> primitive = elements.getClass().getComponentType();
    return new Values(dtype, Array.newInstance(primitive, product(sizes)), sizes);
  }

  private void copyTo(Values target, int axis, int from, int to, int length) {
    int outer = product(Arrays.copyOfRange(shape, 0, axis));
    int inner = product(Arrays.copyOfRange(shape, axis + 1, shape.length));
    for (int i = 0; i < outer; i++) {
      int source = (i * (int) shape[axis] + from) * inner;
      int destination = (i * (int) target.shape[axis] + to) * inner;
      System.arraycopy(elements, source, target.elements, destination, length * inner);
    }
  }

  private static int product(long[] sizes) {
    return (int) Tensor.numel(sizes);
  }
}
