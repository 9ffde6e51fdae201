package interop;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.json.JsonReadFeature;
import com.fasterxml.jackson.core.json.JsonWriteFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.json.JsonMapper;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.OffsetDateTime;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.iceberg.data.GenericRecord;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.types.Type;
import org.apache.iceberg.types.Types;
import org.apache.iceberg.util.ByteBuffers;
import org.apache.iceberg.util.DateTimeUtil;
import org.apache.iceberg.variants.Variant;
import org.apache.iceberg.variants.Variants;

/** Converts between Iceberg's generic records and the JSON that values.py describes. */
final class Values {
  private static final HexFormat HEX = HexFormat.of();
  private static final JsonMapper JSON =
      JsonMapper.builder()
          .enable(JsonReadFeature.ALLOW_NON_NUMERIC_NUMBERS)
          .disable(JsonWriteFeature.WRITE_NAN_AS_STRINGS)
          .build();

  private Values() {}

  static JsonNode parse(String json) throws JsonProcessingException {
    return JSON.readTree(json);
  }

  static String print(Object value) throws JsonProcessingException {
    return JSON.writeValueAsString(value);
  }

  static Object fromJson(Type type, JsonNode node) {
    if (node == null || node.isNull()) {
      return null;
    }
    return switch (type.typeId()) {
      case BOOLEAN -> node.asBoolean();
      case INTEGER -> node.asInt();
      case LONG -> node.asLong();
      case FLOAT -> (float) node.asDouble();
      case DOUBLE -> node.asDouble();
      case DECIMAL -> new BigDecimal(node.asText());
      case STRING -> node.asText();
      case UUID -> UUID.fromString(node.asText());
      case FIXED -> HEX.parseHex(node.asText());
      case BINARY, GEOMETRY -> ByteBuffer.wrap(HEX.parseHex(node.asText()));
      case DATE -> LocalDate.ofEpochDay(node.asInt());
      case TIME -> DateTimeUtil.timeFromMicros(node.asLong());
      case TIMESTAMP -> ((Types.TimestampType) type).shouldAdjustToUTC()
          ? DateTimeUtil.timestamptzFromMicros(node.asLong())
          : DateTimeUtil.timestampFromMicros(node.asLong());
      case TIMESTAMP_NANO -> ((Types.TimestampNanoType) type).shouldAdjustToUTC()
          ? DateTimeUtil.timestamptzFromNanos(node.asLong())
          : DateTimeUtil.timestampFromNanos(node.asLong());
      case VARIANT -> Variant.of(Variants.emptyMetadata(), Variants.of(node.asText()));
      case STRUCT -> record(type.asStructType(), node);
      case LIST -> {
        List<Object> list = new ArrayList<>();
        node.forEach(item -> list.add(fromJson(type.asListType().elementType(), item)));
        yield list;
      }
      case MAP -> {
        Types.MapType entry = type.asMapType();
        Map<Object, Object> map = new LinkedHashMap<>();
        node.forEach(pair -> map.put(fromJson(entry.keyType(), pair.get(0)), fromJson(entry.valueType(), pair.get(1))));
        yield map;
      }
      default -> throw new IllegalArgumentException("no values of type " + type);
    };
  }

  /** Takes the fields of `type` by name, so it also projects. */
  static Record record(Types.StructType type, JsonNode node) {
    Record record = GenericRecord.create(type);
    type.fields().forEach(field -> record.setField(field.name(), fromJson(field.type(), node.get(field.name()))));
    return record;
  }

  static Object toJson(Type type, Object value) {
    // The generic reader leaves a partition value in nanoseconds as a Long.
    if (value == null || value instanceof Long) {
      return value;
    }
    return switch (type.typeId()) {
      case FLOAT -> ((Float) value).doubleValue();
      case DECIMAL -> ((BigDecimal) value).toPlainString();
      case STRING, UUID -> value.toString();
      case FIXED, BINARY, GEOMETRY -> HEX.formatHex(
          value instanceof byte[] bytes ? bytes : ByteBuffers.toByteArray((ByteBuffer) value));
      case DATE -> ((LocalDate) value).toEpochDay();
      case TIME -> DateTimeUtil.microsFromTime((LocalTime) value);
      case TIMESTAMP -> value instanceof OffsetDateTime zoned
          ? DateTimeUtil.microsFromTimestamptz(zoned)
          : DateTimeUtil.microsFromTimestamp((LocalDateTime) value);
      case TIMESTAMP_NANO -> value instanceof OffsetDateTime zoned
          ? DateTimeUtil.nanosFromTimestamptz(zoned)
          : DateTimeUtil.nanosFromTimestamp((LocalDateTime) value);
      case VARIANT -> variantBytes((Variant) value);
      case STRUCT -> {
        Map<String, Object> fields = new LinkedHashMap<>();
        for (Types.NestedField field : type.asStructType().fields()) {
          fields.put(field.name(), toJson(field.type(), ((Record) value).getField(field.name())));
        }
        yield fields;
      }
      case LIST -> ((List<?>) value).stream().map(item -> toJson(type.asListType().elementType(), item)).toList();
      case MAP -> {
        Types.MapType entry = type.asMapType();
        List<Object> pairs = new ArrayList<>();
        ((Map<?, ?>) value)
            .forEach((k, v) -> pairs.add(Arrays.asList(toJson(entry.keyType(), k), toJson(entry.valueType(), v))));
        yield pairs;
      }
      default -> value;
    };
  }

  private static Map<String, String> variantBytes(Variant variant) {
    ByteBuffer metadata = ByteBuffer.allocate(variant.metadata().sizeInBytes()).order(ByteOrder.LITTLE_ENDIAN);
    ByteBuffer value = ByteBuffer.allocate(variant.value().sizeInBytes()).order(ByteOrder.LITTLE_ENDIAN);
    variant.metadata().writeTo(metadata, 0);
    variant.value().writeTo(value, 0);
    return Map.of("metadata", HEX.formatHex(metadata.array()), "value", HEX.formatHex(value.array()));
  }
}
