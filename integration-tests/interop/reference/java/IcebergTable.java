package interop;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.DataFile;
import org.apache.iceberg.DataFiles;
import org.apache.iceberg.DeleteFile;
import org.apache.iceberg.FileContent;
import org.apache.iceberg.FileFormat;
import org.apache.iceberg.FileScanTask;
import org.apache.iceberg.MetadataColumns;
import org.apache.iceberg.PartitionField;
import org.apache.iceberg.PartitionSpec;
import org.apache.iceberg.Schema;
import org.apache.iceberg.SchemaParser;
import org.apache.iceberg.Table;
import org.apache.iceberg.TableUtil;
import org.apache.iceberg.data.GenericRecord;
import org.apache.iceberg.data.IcebergGenerics;
import org.apache.iceberg.data.InternalRecordWrapper;
import org.apache.iceberg.expressions.Expressions;
import org.apache.iceberg.expressions.Literal;
import org.apache.iceberg.hadoop.HadoopTables;
import org.apache.iceberg.transforms.Transforms;
import org.apache.iceberg.types.Type;
import org.apache.iceberg.types.Types;
import org.apache.iceberg.util.SnapshotUtil;

/** Iceberg's Java API with text and JSON for arguments, since each call from Python is a round trip. */
public final class IcebergTable {
  private final Table loaded;
  private final Model model;

  public IcebergTable(Configuration conf, String location) {
    loaded = new HadoopTables(conf).load(location);
    model = new Model(loaded);
  }

  /** An unpartitioned table. */
  public static IcebergTable create(Configuration conf, String location, String schema, String properties)
      throws IOException {
    Map<String, String> map = new HashMap<>();
    Values.parse(properties).properties().forEach(entry -> map.put(entry.getKey(), entry.getValue().asText()));
    new HadoopTables(conf).create(SchemaParser.fromJson(schema), PartitionSpec.unpartitioned(), map, location);
    return new IcebergTable(conf, location);
  }

  /** Refreshed, since Spark commits too. */
  private Table table() {
    loaded.refresh();
    return loaded;
  }

  public String schema() {
    return SchemaParser.toJson(table().schema());
  }

  public int specCount() {
    return table().specs().size();
  }

  public Long head(String branch) {
    return table().snapshot(branch) == null ? null : loaded.snapshot(branch).snapshotId();
  }

  public String snapshots() throws IOException {
    List<Long> ids = new ArrayList<>();
    table().snapshots().forEach(snapshot -> ids.add(snapshot.snapshotId()));
    return Values.print(ids);
  }

  /** For each ref but main, its snapshot and the schema that it is read with. */
  public String refs() throws IOException {
    Map<String, Object> refs = new TreeMap<>();
    for (var ref : table().refs().entrySet()) {
      String schema = SchemaParser.toJson(SnapshotUtil.schemaFor(loaded, ref.getKey()));
      refs.put(ref.getKey(), List.of(ref.getValue().snapshotId(), Values.parse(schema)));
    }
    refs.remove("main");
    return Values.print(refs);
  }

  public Commit newCommit(String branch, String format) {
    return new Commit(table(), branch, FileFormat.fromString(format));
  }

  public void upgrade(int version) {
    table().updateProperties().set("format-version", String.valueOf(version)).commit();
  }

  /** `column` is a schema with one field. */
  public void addColumn(String parent, String column, String initialDefault) throws IOException {
    Schema schema = SchemaParser.fromJson(column);
    Types.NestedField field = schema.columns().get(0);
    var record = GenericRecord.create(schema);
    record.set(0, Values.fromJson(field.type(), Values.parse(initialDefault)));
    Object value = new InternalRecordWrapper(schema.asStruct()).wrap(record).get(0, Object.class);
    Literal<?> literal = null;
    if (value != null) {
      boolean isNanos = field.type() instanceof Types.TimestampNanoType;
      literal = isNanos ? Expressions.nanos((Long) value) : Expressions.lit(value);
    }
    table().updateSchema().addColumn(parent, field.name(), field.type(), null, literal).commit();
  }

  public void dropColumn(String name) {
    table().updateSchema().deleteColumn(name).commit();
  }

  public void renameAndMoveFirst(String name, String newName) {
    table().updateSchema().moveFirst(name).renameColumn(name, newName).commit();
  }

  public void promoteColumn(String name, String type) {
    table().updateSchema().updateColumn(name, Types.fromPrimitiveString(type)).commit();
  }

  public void addPartitionField(String name, String column, String transform) {
    table().updateSpec().addField(name, Expressions.transform(column, Transforms.fromString(transform))).commit();
  }

  public String dropPartitionField() {
    for (PartitionField field : table().spec().fields()) {
      if (!field.transform().isVoid()) {
        loaded.updateSpec().removeField(field.name()).commit();
        return field.name();
      }
    }
    return null;
  }

  public void ensureBranch(String name) {
    if (table().snapshot(name) == null) {
      loaded.manageSnapshots().createBranch(name).commit();
    }
  }

  public void tagAndRollBack(String tag) {
    var head = table().currentSnapshot();
    long parent = head.parentId() == null ? head.snapshotId() : head.parentId();
    loaded.manageSnapshots().createTag(tag, head.snapshotId()).rollbackTo(parent).commit();
  }

  public void rewriteManifests() {
    table().rewriteManifests().clusterBy(file -> 0).commit();
  }

  /** What a compaction leaves when it races with upserts: a new file that older equality deletes apply to. */
  public void rewriteKeepingSequenceNumber(String branch, String path) throws IOException {
    long head = head(branch);
    DataFile file = tasks(loaded, head).get(path).file();
    String target = path.replaceFirst("\\.\\w+$", "-copy$0");
    Files.copy(Path.of(path), Path.of(target));
    var copy = DataFiles.builder(loaded.specs().get(file.specId())).copy(file).withPath(target).withFirstRowId(null);
    var rewrite = loaded.newRewrite().toBranch(branch).validateFromSnapshot(head);
    rewrite.dataSequenceNumber(file.dataSequenceNumber()).deleteFile(file).addFile(copy.build()).commit();
  }

  private Schema withMetadataColumns(int schemaId) {
    List<Types.NestedField> columns = new ArrayList<>(table().schemas().get(schemaId).columns());
    columns.addAll(List.of(MetadataColumns.FILE_PATH, MetadataColumns.ROW_POSITION, MetadataColumns.SPEC_ID));
    if (TableUtil.supportsRowLineage(loaded)) {
      columns.addAll(List.of(MetadataColumns.ROW_ID, MetadataColumns.LAST_UPDATED_SEQUENCE_NUMBER));
    }
    return new Schema(columns);
  }

  public String readWithModel(long snapshot, int schemaId) throws IOException {
    return Values.print(model.read(snapshot, withMetadataColumns(schemaId)));
  }

  public String readWithGenericReader(long snapshot, int schemaId) throws IOException {
    Schema schema = withMetadataColumns(schemaId);
    List<Object> rows = new ArrayList<>();
    try (var records = IcebergGenerics.read(loaded).useSnapshot(snapshot).project(schema).build()) {
      records.forEach(record -> rows.add(Values.toJson(schema.asStruct(), record)));
    }
    return Values.print(rows);
  }

  /** Names the hard cases that a snapshot really holds, by Iceberg's own plan for it. */
  public String features(long snapshot, int schemaId) throws IOException {
    Schema schema = table().schemas().get(schemaId);
    Set<String> features = new TreeSet<>();
    Set<Integer> specsWithDeletes = new TreeSet<>();
    for (FileScanTask task : tasks(loaded, snapshot).values()) {
      for (DeleteFile delete : task.deletes()) {
        specsWithDeletes.add(task.file().specId());
        if (delete.content() == FileContent.POSITION_DELETES) {
          features.add(delete.format() == FileFormat.PUFFIN ? "vector" : "position file");
          continue;
        }
        if (delete.specId() != task.file().specId() && task.spec().isPartitioned()) {
          features.add("global delete on a partitioned file");
        }
        delete.equalityFieldIds().forEach(id -> features.addAll(keyFeatures(schema, id)));
      }
    }
    if (features.containsAll(Set.of("vector", "position file"))) {
      features.add("vectors with position files");
    }
    if (specsWithDeletes.size() > 1) {
      features.add("deletes across specs");
    }
    return Values.print(features);
  }

  private List<String> keyFeatures(Schema schema, int id) {
    Type type = schema.findType(id);
    if (type == null) {
      return List.of("dropped key");
    }
    List<String> features = new ArrayList<>(List.of(type.typeId().name().toLowerCase() + " key"));
    if (schema.asStruct().field(id) == null) {
      features.add("nested key");
    }
    if (loaded.schemas().values().stream().map(old -> old.findType(id)).anyMatch(t -> t != null && !t.equals(type))) {
      features.add("promoted key");
    }
    return features;
  }

  static Map<String, FileScanTask> tasks(Table table, long snapshot) throws IOException {
    Map<String, FileScanTask> tasks = new HashMap<>();
    try (var planned = table.newScan().useSnapshot(snapshot).includeColumnStats().planFiles()) {
      planned.forEach(task -> tasks.put(task.file().location(), task));
    }
    return tasks;
  }
}
