package interop;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.DataFile;
import org.apache.iceberg.FileMetadata;
import org.apache.iceberg.RowDelta;
import org.apache.iceberg.Table;
import org.apache.iceberg.hadoop.HadoopInputFile;
import org.apache.iceberg.hadoop.HadoopTables;
import org.apache.iceberg.puffin.Puffin;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.delta.DeltaLog;
import org.apache.spark.sql.delta.DeltaOperations;
import org.apache.spark.sql.delta.actions.Action;
import org.apache.spark.sql.delta.actions.AddFile;
import org.apache.spark.sql.delta.actions.DeletionVectorDescriptor;
import scala.Option;
import scala.jdk.javaapi.CollectionConverters;

/** Commits the descriptors that `scanfleet masks --write` returns, given as a JSON list. */
public final class ExportedVectors {
  private ExportedVectors() {}

  /** Upgrades the table to version 3, and replaces all of its delete files with the vectors. */
  public static void commitToIceberg(Configuration conf, String location, String descriptors) throws IOException {
    Table table = new HadoopTables(conf).load(location);
    table.updateProperties().set("format-version", "3").commit();
    long head = table.currentSnapshot().snapshotId();
    var tasks = IcebergTable.tasks(table, head);
    RowDelta delta = table.newRowDelta().validateFromSnapshot(head);
    Model.deleteFiles(table, head).forEach(delta::removeDeletes);
    for (JsonNode vector : Values.parse(descriptors)) {
      DataFile data = tasks.get(vector.get("referenced_data_file").asText()).file();
      delta.addDeletes(
          FileMetadata.deleteFileBuilder(table.specs().get(data.specId()))
              .ofPositionDeletes()
              .withPartition(data.partition())
              .withReferencedDataFile(data.location())
              .withPath(vector.get("file_path").asText())
              .withFormat(vector.get("file_format").asText())
              .withFileSizeInBytes(vector.get("file_size_in_bytes").asLong())
              .withContentOffset(vector.get("content_offset").asLong())
              .withContentSizeInBytes(vector.get("content_size_in_bytes").asLong())
              .withRecordCount(vector.get("record_count").asLong())
              .build());
    }
    delta.commit();
  }

  /** The footer as Iceberg's Puffin reader sees it. A scan never looks at it. */
  public static String puffinBlobs(Configuration conf, String path) throws IOException {
    List<Object> blobs = new ArrayList<>();
    try (var reader = Puffin.read(HadoopInputFile.fromLocation(path, conf)).build()) {
      for (var blob : reader.fileMetadata().blobs()) {
        Map<String, Object> fields = new HashMap<>(blob.properties());
        fields.putAll(Map.of("type", blob.type(), "offset", blob.offset(), "length", blob.length()));
        fields.putAll(Map.of("snapshot-id", blob.snapshotId(), "sequence-number", blob.sequenceNumber()));
        fields.put("compression-codec", blob.compressionCodec());
        blobs.add(fields);
      }
    }
    return Values.print(blobs);
  }

  public static void commitToDelta(SparkSession spark, String location, String descriptors) throws IOException {
    var transaction = DeltaLog.forTable(spark, location).startTransaction(Option.empty(), Option.empty());
    Map<String, AddFile> files = new HashMap<>();
    transaction.snapshot().allFiles().collectAsList().forEach(file -> files.put(file.path(), file));
    List<Action> actions = new ArrayList<>();
    for (JsonNode vector : Values.parse(descriptors)) {
      var descriptor =
          new DeletionVectorDescriptor(
              vector.get("storageType").asText(),
              vector.get("pathOrInlineDv").asText(),
              Option.apply(vector.get("offset").asInt()),
              vector.get("sizeInBytes").asInt(),
              vector.get("cardinality").asLong(),
              Option.empty());
      var addAndRemove = files.get(vector.get("path").asText()).removeRows(descriptor, true, true);
      actions.addAll(List.of(addAndRemove._1(), addAndRemove._2()));
    }
    transaction.commit(CollectionConverters.asScala(actions).toSeq(), DeltaOperations.ManualUpdate$.MODULE$);
  }
}
