import java.net.InetAddress

import org.apache.spark.{HashPartitioner, Partition, SparkConf, SparkContext}
import org.apache.spark.rdd.{RDD, ShuffledRDD}

/** Runs a map command once at each site, and shuffles its lines by key to a reduce command.
  *
  * Arguments: the sites, joined by commas; the number of reducers; the two shell commands.
  * Prints the times, in milliseconds since 1970, at which Spark was ready and the job was done.
  */
object PipeJob {
  def main(arguments: Array[String]): Unit = {
    val Array(sites, reducers, mapCommand, reduceCommand) = arguments
    val spark = new SparkContext(new SparkConf().setAppName("pipe"))
    val ready = System.currentTimeMillis()

    val oneTaskPerSite = spark.makeRDD(sites.split(",").toSeq.map(site => (site, Seq(site))))
    val records = pipe(oneTaskPerSite, mapCommand).map(line => line.splitAt(line.indexOf('\t')))
    val shuffled = new ShuffledTo(InetAddress.getLocalHost.getHostName, records, reducers.toInt)
    pipe(shuffled.map { case (key, rest) => key + rest }, reduceCommand).count()

    println(s"$ready ${System.currentTimeMillis()}")
    spark.stop()
  }

  // Latin-1 carries any bytes unchanged.
  private def pipe(lines: RDD[String], command: String): RDD[String] =
    lines.pipe(
      Seq("bash", "-o", "pipefail", "-c", command),
      Map("LC_ALL" -> "C"),
      bufferSize = 1 << 16,
      encoding = "ISO-8859-1"
    )
}

class ShuffledTo(host: String, records: RDD[(String, String)], partitions: Int)
    extends ShuffledRDD[String, String, String](records, new HashPartitioner(partitions)) {
  override def getPreferredLocations(partition: Partition): Seq[String] = Seq(host)
}
