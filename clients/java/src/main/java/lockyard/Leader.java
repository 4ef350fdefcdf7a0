package lockyard;

/**
 * The winner of an election.
 *
 * @param value what it campaigned with, such as its address
 * @param owner a label for people
 * @param fencingToken greater than that of every earlier leader
 */
public record Leader(String value, String owner, long fencingToken) {}
