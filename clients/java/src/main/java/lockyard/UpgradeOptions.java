package lockyard;

/** How to wait for an upgrade. */
public final class UpgradeOptions extends QueueOptions<UpgradeOptions> {
  @Override
  UpgradeOptions self() {
    return this;
  }
}
