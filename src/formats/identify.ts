/** Says what a file is, once it has proved not to be what was asked for. */

/** Matched against the start of a file, one character to a byte. */
const SIGNS: readonly (readonly [sign: RegExp, what: string])[] = [
  [/^$/, "empty"],
  [/^version https:\/\/git-lfs/, "a Git LFS pointer: run `git lfs pull` to fetch the real file"],
  [/^(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)/i, "a web page: download the raw file instead"],
  [/^(\xef\xbb\xbf)?\s*<(\?xml|net )/, "an XML document"],
  [/^PK.*data\.pkl/s, "a PyTorch archive: export it with torch.onnx.export"],
  [/^PK.*\.npy/s, "a NumPy .npz archive"],
  [/^PK[^ -~]{2}/, "a zip archive: unpack it first"],
  [/^([^ -~]\x8b|BZh\d|\xfd7zXZ|\(\xb5\/\xfd|7z\xbc\xaf)/, "a compressed archive: unpack it first"],
  [/^.{257}ustar/s, "a tar archive: unpack it first"],
  [/^\x93NUMPY/, "a NumPy array"],
  [/^\x89HDF/, "an HDF5 (Keras) file: convert it to ONNX with tf2onnx"],
  [/^.{4}TFL3/s, "a TensorFlow Lite model: convert it to ONNX with tf2onnx"],
  [/^.{4}ORTM/s, "in onnxruntime's own .ort format: use the .onnx that it was made from"],
  [/^GGUF/, "a GGUF file"],
  [/^.{4}\0{4}\{\s*"/s, "a safetensors file, which holds weights and no graph"],
  [/^\x80[^ -~]/, "a Python pickle: export the model to ONNX from its framework"],
  [/^\n.*(Placeholder|VarHandleOp)/s, "a TensorFlow graph: convert it to ONNX with tf2onnx"],
  [/^(\x89PNG|\xff\xd8\xff|GIF8)/, "an image"],
  [/^(\xff\xfe|\xfe\xff)/, "UTF-16 text: save it as UTF-8"],
  [/^(\xef\xbb\xbf)?\s*(```|~~~)/, "Markdown: remove the code fences around its contents"],
  [/^\s*(<\s*)?ir_version\s*:/, "ONNX in text form: save it as binary with onnx.save"],
  [/^[\t\n\r -~]+$/, "plain text"],
];

export function identify(bytes: Uint8Array): string | undefined {
  const start = String.fromCharCode(...bytes.subarray(0, 512));
  return SIGNS.find(([sign]) => sign.test(start))?.[1];
}
