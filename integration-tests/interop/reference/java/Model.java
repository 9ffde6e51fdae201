package interop;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.IntStream;
import org.apache.iceberg.ContentFile;
import org.apache.iceberg.DataFile;
import org.apache.iceberg.DeleteFile;
import org.apache.iceberg.FileContent;
import org.apache.iceberg.FileScanTask;
import org.apache.iceberg.ManifestFile;
import org.apache.iceberg.ManifestFiles;
import org.apache.iceberg.Schema;
import org.apache.iceberg.Table;
import org.apache.iceberg.data.BaseDeleteLoader;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.deletes.PositionDeleteIndex;
import org.apache.iceberg.formats.FormatModelRegistry;
import org.apache.iceberg.types.Comparators;
import org.apache.iceberg.types.TypeUtil;
import org.apache.iceberg.util.PartitionUtil;

/**
 * Reads a snapshot with Iceberg's file readers and position deletes, but applies equality deletes by the words of the
 * specification, with no pruning. Iceberg's own readers lose or keep the wrong rows with nested and dropped keys.
 */
final class Model {
  private record KeyColumn(String path, int fieldId, int schemaId) {}

  private final Table table;
  private final Map<KeyColumn, List<Object>> keyColumns = new HashMap<>();

  Model(Table table) {
    this.table = table;
  }

  List<Object> read(long snapshot, Schema schema) throws IOException {
    List<DeleteFile> deleteFiles = deleteFiles(table, snapshot);
    List<Object> live = new ArrayList<>();
    for (FileScanTask task : IcebergTable.tasks(table, snapshot).values()) {
      Set<Integer> deleted = new HashSet<>();
      PositionDeleteIndex positions = positionDeletes(table, task);
      if (positions != null) {
        positions.forEach(position -> deleted.add((int) position));
      }
      for (DeleteFile file : deleteFiles) {
        if (file.content() == FileContent.EQUALITY_DELETES && applies(file, task.file())) {
          List<List<Object>> keys = keys(task.file(), file.equalityFieldIds(), task);
          List<List<Object>> deletedKeys = keys(file, file.equalityFieldIds(), null);
          IntStream.range(0, keys.size()).filter(row -> deletedKeys.contains(keys.get(row))).forEach(deleted::add);
        }
      }
      List<Object> rows = rows(task.file(), schema, task);
      IntStream.range(0, rows.size()).filter(row -> !deleted.contains(row)).forEach(row -> live.add(rows.get(row)));
    }
    return live;
  }

  /** Null if there are none. */
  static PositionDeleteIndex positionDeletes(Table table, FileScanTask task) {
    var files = task.deletes().stream().filter(file -> file.content() == FileContent.POSITION_DELETES).toList();
    var loader = new BaseDeleteLoader(file -> table.io().newInputFile(file.location()));
    return files.isEmpty() ? null : loader.loadPositionDeletes(files, task.file().location());
  }

  static List<DeleteFile> deleteFiles(Table table, long snapshot) throws IOException {
    List<DeleteFile> files = new ArrayList<>();
    for (ManifestFile manifest : table.snapshot(snapshot).deleteManifests(table.io())) {
      try (var reader = ManifestFiles.readDeleteManifest(manifest, table.io(), table.specs())) {
        reader.forEach(file -> files.add(file.copy()));
      }
    }
    return files;
  }

  private boolean applies(DeleteFile delete, DataFile data) {
    var spec = table.specs().get(delete.specId());
    boolean samePartition =
        delete.specId() == data.specId()
            && Comparators.forType(spec.partitionType()).compare(delete.partition(), data.partition()) == 0;
    return data.dataSequenceNumber() < delete.dataSequenceNumber() && (samePartition || spec.isUnpartitioned());
  }

  /** The key of each row. `task` is null for a delete file. */
  private List<List<Object>> keys(ContentFile<?> file, List<Integer> ids, FileScanTask task) throws IOException {
    List<List<Object>> columns = new ArrayList<>();
    for (int id : ids) {
      columns.add(keyColumn(file, id, task));
    }
    return IntStream.range(0, (int) file.recordCount())
        .mapToObj(row -> columns.stream().map(column -> column.get(row)).toList())
        .toList();
  }

  private List<Object> keyColumn(ContentFile<?> file, int id, FileScanTask task) throws IOException {
    var schemas = table.schemas().values().stream().filter(schema -> schema.findField(id) != null);
    Schema newest = schemas.max(Comparator.comparing(Schema::schemaId)).orElseThrow();
    KeyColumn name = new KeyColumn(file.location(), id, newest.schemaId());
    if (!keyColumns.containsKey(name)) {
      // Whole rows of a data file, since only its other fields tell whether the struct around an added key is null.
      List<Object> values = rows(file, task == null ? TypeUtil.select(newest, Set.of(id)) : newest, task);
      for (String part : newest.findColumnName(id).split("\\.")) {
        values.replaceAll(struct -> struct == null ? null : ((Map<?, ?>) struct).get(part));
      }
      keyColumns.put(name, values);
    }
    return keyColumns.get(name);
  }

  private List<Object> rows(ContentFile<?> file, Schema schema, FileScanTask task) throws IOException {
    Map<Integer, Object> constants = new HashMap<>(task == null ? Map.of() : PartitionUtil.constantsMap(task));
    // The files store their partition columns, and a constant would hide that the struct around one is null.
    constants.keySet().removeIf(id -> table.schemas().values().stream().anyMatch(old -> old.findField(id) != null));
    var reader = FormatModelRegistry.readBuilder(file.format(), Record.class, table.io().newInputFile(file.location()));
    List<Object> rows = new ArrayList<>();
    try (var records = reader.project(schema).idToConstant(constants).build()) {
      records.forEach(record -> rows.add(Values.toJson(schema.asStruct(), record)));
    }
    return rows;
  }
}
