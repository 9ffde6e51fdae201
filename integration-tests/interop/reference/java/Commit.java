package interop;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.iceberg.DataFile;
import org.apache.iceberg.DeleteFile;
import org.apache.iceberg.FileFormat;
import org.apache.iceberg.FileScanTask;
import org.apache.iceberg.PartitionKey;
import org.apache.iceberg.PartitionSpec;
import org.apache.iceberg.RowDelta;
import org.apache.iceberg.Schema;
import org.apache.iceberg.StructLike;
import org.apache.iceberg.Table;
import org.apache.iceberg.TableUtil;
import org.apache.iceberg.data.GenericFileWriterFactory;
import org.apache.iceberg.data.InternalRecordWrapper;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.deletes.BaseDVFileWriter;
import org.apache.iceberg.deletes.PositionDelete;
import org.apache.iceberg.deletes.PositionDeleteIndex;
import org.apache.iceberg.encryption.EncryptedOutputFile;
import org.apache.iceberg.io.OutputFileFactory;
import org.apache.iceberg.types.TypeUtil;

/** One commit of data files and deletes, written with Iceberg's own writers. Rows come as JSON. */
public final class Commit {
  private record Position(DataFile file, long row) {}

  private final Table table;
  private final String branch;
  private final FileFormat format;
  private final List<DataFile> dataFiles = new ArrayList<>();
  private final List<DeleteFile> deleteFiles = new ArrayList<>();
  private final List<DeleteFile> replacedDeleteFiles = new ArrayList<>();
  private final Map<Integer, Position> addedRows = new HashMap<>();
  private final Map<String, FileScanTask> tasks = new HashMap<>();

  Commit(Table table, String branch, FileFormat format) {
    this.table = table;
    this.branch = branch;
    this.format = format;
  }

  public Commit addRows(String json) throws IOException {
    JsonNode rows = Values.parse(json);
    for (var partition : byPartition(rows, table.spec()).entrySet()) {
      var writer = writers().build().newDataWriter(newFile(), table.spec(), partition.getKey());
      List<Integer> indexes = partition.getValue();
      try (writer) {
        indexes.forEach(index -> writer.write(Values.record(table.schema().asStruct(), rows.get(index))));
      }
      dataFiles.add(writer.toDataFile());
      indexes.forEach(index -> addedRows.put(index, new Position(writer.toDataFile(), indexes.indexOf(index))));
    }
    return this;
  }

  /** Writes equality deletes in the partitions of the rows. A `specId` of -1 is the current spec. */
  public Commit deleteKeys(String json, String fieldIds, int specId, boolean wholeRows) throws IOException {
    JsonNode rows = Values.parse(json);
    List<Integer> ids = new ArrayList<>();
    Values.parse(fieldIds).forEach(id -> ids.add(id.asInt()));
    PartitionSpec spec = specId < 0 ? table.spec() : table.specs().get(specId);
    Schema stored = wholeRows ? table.schema() : TypeUtil.select(table.schema(), new HashSet<>(ids));
    var writers = writers().equalityFieldIds(ids.stream().mapToInt(id -> id).toArray()).equalityDeleteRowSchema(stored);
    for (var partition : byPartition(rows, spec).entrySet()) {
      var writer = writers.build().newEqualityDeleteWriter(newFile(), spec, partition.getKey());
      try (writer) {
        partition.getValue().forEach(index -> writer.write(Values.record(stored.asStruct(), rows.get(index))));
      }
      deleteFiles.add(writer.toDeleteFile());
    }
    return this;
  }

  /** Deletes by position the first rows that this same commit adds. */
  public Commit deleteAddedRows(int count) throws IOException {
    return delete(IntStream.range(0, count).mapToObj(addedRows::get).toList());
  }

  /** Takes a list of [path, position]. */
  public Commit deletePositions(String json) throws IOException {
    tasks.putAll(IcebergTable.tasks(table, table.snapshot(branch).snapshotId()));
    List<Position> positions = new ArrayList<>();
    for (JsonNode pair : Values.parse(json)) {
      positions.add(new Position(tasks.get(pair.get(0).asText()).file(), pair.get(1).asLong()));
    }
    return delete(positions);
  }

  public void commit() {
    if (deleteFiles.isEmpty()) {
      var append = table.newAppend().toBranch(branch);
      dataFiles.forEach(append::appendFile);
      append.commit();
      return;
    }
    RowDelta delta = table.newRowDelta().toBranch(branch).validateFromSnapshot(table.snapshot(branch).snapshotId());
    dataFiles.forEach(delta::addRows);
    deleteFiles.forEach(delta::addDeletes);
    replacedDeleteFiles.forEach(delta::removeDeletes);
    delta.commit();
  }

  private Commit delete(List<Position> positions) throws IOException {
    if (TableUtil.formatVersion(table) >= 3) {
      writeVectors(positions);
    } else {
      writePositionFiles(positions);
    }
    return this;
  }

  private void writeVectors(List<Position> positions) throws IOException {
    var files = OutputFileFactory.builderFor(table, 0, 0).format(FileFormat.PUFFIN).build();
    var writer = new BaseDVFileWriter(files, this::deletedBefore);
    try (writer) {
      positions.forEach(at -> writer.delete(at.file.location(), at.row, specOf(at.file), at.file.partition()));
    }
    deleteFiles.addAll(writer.result().deleteFiles());
    replacedDeleteFiles.addAll(writer.result().rewrittenDeleteFiles());
  }

  private PositionDeleteIndex deletedBefore(String path) {
    return tasks.containsKey(path) ? Model.positionDeletes(table, tasks.get(path)) : null;
  }

  /** One file for each partition. */
  private void writePositionFiles(List<Position> positions) throws IOException {
    var partitions =
        positions.stream()
            .sorted(Comparator.comparing((Position at) -> at.file.location()).thenComparing(Position::row))
            .collect(Collectors.groupingBy(at -> partitionOf(at.file.specId(), at.file.partition())));
    for (List<Position> partition : partitions.values()) {
      DataFile first = partition.get(0).file;
      var writer = writers().build().newPositionDeleteWriter(newFile(), specOf(first), first.partition());
      try (writer) {
        partition.forEach(at -> writer.write(PositionDelete.<Record>create().set(at.file.location(), at.row)));
      }
      deleteFiles.add(writer.toDeleteFile());
    }
  }

  private static List<Object> partitionOf(int specId, StructLike tuple) {
    Object[] values = new Object[tuple.size()];
    Arrays.setAll(values, index -> tuple.get(index, Object.class));
    return List.of(specId, Arrays.asList(values));
  }

  /** The indexes of the rows in each partition. */
  private Map<PartitionKey, List<Integer>> byPartition(JsonNode rows, PartitionSpec spec) {
    Map<PartitionKey, List<Integer>> partitions = new LinkedHashMap<>();
    var type = table.schema().asStruct();
    for (int index = 0; index < rows.size(); index++) {
      PartitionKey key = new PartitionKey(spec, table.schema());
      key.partition(new InternalRecordWrapper(type).wrap(Values.record(type, rows.get(index))));
      partitions.computeIfAbsent(key, unused -> new ArrayList<>()).add(index);
    }
    return partitions;
  }

  private PartitionSpec specOf(DataFile file) {
    return table.specs().get(file.specId());
  }

  private GenericFileWriterFactory.Builder writers() {
    return new GenericFileWriterFactory.Builder(table).dataFileFormat(format).deleteFileFormat(format);
  }

  private EncryptedOutputFile newFile() {
    return OutputFileFactory.builderFor(table, 0, 0).format(format).build().newOutputFile();
  }
}
