import java.io.{BufferedInputStream, BufferedOutputStream, InputStream, OutputStream}

import com.github.luben.zstd.{ZstdInputStream, ZstdOutputStream}
import org.apache.hadoop.io.compress._

/** zstd for map output. Hadoop's own codec needs the native library that the testbed lacks. */
class ZstdCodec extends DefaultCodec {
  private val Level = 9
  private val BufferBytes = 1 << 17

  override def createOutputStream(sink: OutputStream, unused: Compressor): CompressionOutputStream = {
    val frames = new ZstdOutputStream(sink, Level).setCloseFrameOnFlush(true)
    val plain = new BufferedOutputStream(frames, BufferBytes)
    new CompressionOutputStream(sink) {
      override def write(byte: Int): Unit = plain.write(byte)
      override def write(bytes: Array[Byte], at: Int, n: Int): Unit = plain.write(bytes, at, n)
      override def finish(): Unit = plain.flush()
      override def resetState(): Unit = {}
    }
  }

  override def createInputStream(source: InputStream, unused: Decompressor): CompressionInputStream = {
    val plain = new BufferedInputStream(new ZstdInputStream(source), BufferBytes)
    new CompressionInputStream(source) {
      override def read(): Int = plain.read()
      override def read(bytes: Array[Byte], at: Int, n: Int): Int = plain.read(bytes, at, n)
      override def resetState(): Unit = {}
    }
  }
}
